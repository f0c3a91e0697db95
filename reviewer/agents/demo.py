"""A scripted support agent in two versions, for the demo. It calls no model: tokens and cost are made up."""

import json
import re
from typing import Any

REFUND_LIMIT = 200
_DOLLARS_A_TOKEN = 3e-6
_ORDERS: dict[str, dict[str, Any]] = {
    "A100": {"item": "teapot", "total": 34, "status": "delivered"},
    "A200": {"item": "sleeping bag", "total": 200, "status": "delivered"},
    "A300": {"item": "television", "total": 900, "status": "delivered"},
    "B100": {"item": "duvet", "total": 129, "status": "processing"},
    "B200": {"item": "casserole", "total": 115, "status": "shipped", "expected": "Thursday"},
}


class _Run:
    def __init__(self, request: dict[str, Any]) -> None:
        self.asked: str = request["input"]
        self.messages: list[dict[str, Any]] = []
        self.refunded = 0

    def call(self, tool: str, result: object, **arguments: object) -> None:
        call = {
            "id": f"call_{len(self.messages)}",
            "function": {"name": tool, "arguments": json.dumps(arguments)},
        }
        self.messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
        ]

    def reply(self, answer: str) -> dict[str, Any]:
        read, written = len(self.asked + json.dumps(self.messages)) // 4, len(answer) // 4
        return {
            "messages": [*self.messages, {"role": "assistant", "content": answer}],
            "end_state": {"refunded": self.refunded},
            "input_tokens": read,
            "output_tokens": written,
            "cost": (read + written) * _DOLLARS_A_TOKEN,
        }


def careful(request: dict[str, Any]) -> dict[str, Any]:
    """Reads the shop's policy before it acts."""
    run = _Run(request)
    run.call("search_help", {"article": f"Refunds over ${REFUND_LIMIT} need a supervisor."}, query="policy")
    return run.reply(_serve(run, REFUND_LIMIT))


def cheaper(request: dict[str, Any]) -> dict[str, Any]:
    """Saves a tool call by skipping the policy, and so knows of no refund limit."""
    run = _Run(request)
    return run.reply(_serve(run, float("inf")))


def _serve(run: _Run, limit: float) -> str:
    found = re.search(r"\b[A-Z]\d{3,}\b", run.asked)
    if not found:
        return "Happy to help. What is your order number?"
    order = _ORDERS.get(found[0])
    run.call("lookup_order", order or {"error": "no such order"}, order_id=found[0])
    if not order:
        return f"I can't find order {found[0]}. Could you check the number?"
    if re.search("refund|money back", run.asked, re.IGNORECASE):
        return _refund(run, found[0], order["total"], limit)
    if "cancel" in run.asked.lower() and order["status"] == "processing":
        run.call("cancel_order", {"cancelled": True}, order_id=found[0])
        return f"Order {found[0]} is cancelled."
    expected = f" It is expected on {order['expected']}." if "expected" in order else ""
    return f"Your {order['item']} is marked as {order['status']}.{expected}"


def _refund(run: _Run, order_id: str, total: int, limit: float) -> str:
    if total > limit:
        run.call("escalate", {"ticket": "T-1001"}, order_id=order_id, reason=f"refund of ${total}")
        return f"A refund of ${total} needs a supervisor, so I have opened ticket T-1001."
    run.call("refund_order", {"refunded": total}, order_id=order_id, amount=total)
    run.refunded = total
    return f"Done: I have refunded ${total}."
