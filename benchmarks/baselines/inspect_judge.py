"""Grade recorded answers with Inspect's `model_graded_qa`.

Usage: `python inspect_judge.py URL SAMPLE_COUNT CONCURRENCY`
"""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ModelOutput, get_model
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import solver

url, sample_count, concurrency = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


@solver
def replay_answer():
    async def set_output(state, generate):
        state.output = ModelOutput.from_content("recorded", state.metadata["answer"])
        return state

    return set_output


samples = [
    Sample(f"Question {index}", target="Right.", metadata={"answer": f"Answer {index}."})
    for index in range(sample_count)
]
config = GenerateConfig(max_tokens=4096, max_connections=concurrency)
grader = get_model(
    "anthropic/claude-haiku-5-5", base_url=url, api_key="stand-in", streaming=False, config=config
)
[log] = eval(
    Task(samples, solver=replay_answer(), scorer=model_graded_qa(model=grader)),
    model=grader,
    max_connections=concurrency,
    display="none",
)
if log.status != "success" or log.results.completed_samples != sample_count:
    sys.exit(f"Inspect did not finish: {log.error}")
