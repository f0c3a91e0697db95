"""Tests of mappings, joins and selections, which follow the advice of each error."""

import json
import re
import shlex

import pytest

from reviewer.features.project.project import open_project
from reviewer.store.selections import read_selected_traces
from tests.support.import_driver import make_trace_row, to_jsonl
from tests.support.terminal import PtyDriver

LABELS = "trace_id,rater,criterion,value\n"
CODED_PAIRS = to_jsonl(
    *(
        {"prompt": f"Q{index}", "response 1": "A", "response 2": "B", "label": code}
        for index, code in enumerate([0, 1, 2, 0])
    )
)


def list_advised_commands(result):
    return [shlex.split(command) for command in re.findall(r"`reviewer (import .*?)`", result.err)]


def list_values(project, kind):
    return [answer[3] for answer in project.export_value_tuples(kind)]


def list_exchanges(project):
    return [(trace["messages"][0]["content"], trace["output"]) for trace in project.export_traces()]


EXCHANGES = [("Who is it?", "It is Ana."), ("Where is she?", "At the pond.")]


@pytest.mark.parametrize(
    "name, content",
    [
        (
            "a.csv",
            "title,frage,antwort\n"
            + "".join(f"A long title here,{question},{answer}\n" for question, answer in EXCHANGES),
        ),
        (
            "a.jsonl",
            to_jsonl(*({"call": {"src": question, "hyp": answer}} for question, answer in EXCHANGES)),
        ),
        (
            "a.json",
            json.dumps(
                {"run": {"rows": [{"q": question, "said": answer} for question, answer in EXCHANGES]}, "v": 1}
            ),
        ),
        (
            "a.json",
            json.dumps(
                {
                    "summary": "Nightly",
                    "cases": [{"input": question, "output": answer} for question, answer in EXCHANGES],
                }
            ),
        ),
        (
            "a.json",
            json.dumps(
                {question[:3]: {"input": question, "output": answer} for question, answer in EXCHANGES}
            ),
        ),
        (
            "a.jsonl",
            to_jsonl(
                *(
                    {"log": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}
                    for question, answer in EXCHANGES
                )
            ),
        ),
    ],
    ids=["unknown names", "nested fields", "wrapper", "wrapper with a summary", "keyed by id", "messages"],
)
def test_first_advised_command_imports_every_trace(empty_project, name, content):
    command, *_ = list_advised_commands(empty_project.import_file(name, content, code=2))
    assert empty_project.export_traces() == []
    empty_project.cli(*command)
    assert list_exchanges(empty_project) == EXCHANGES


def test_path_through_a_list_is_not_read_as_one_record(empty_project):
    content = json.dumps({"rows": [{"q": question, "a": answer} for question, answer in EXCHANGES]})
    error = empty_project.import_file(
        "a.json", content, "--map=input=rows.0.q", "--map=output=rows.0.a", code=2
    )
    empty_project.cli(*list_advised_commands(error)[0])
    assert list_exchanges(empty_project) == EXCHANGES


def test_advice_for_unnamed_columns_never_makes_a_model_a_rater(populated_project):
    error = populated_project.import_file("a.csv", "ticket,ana,gpt_4\nt1,pass,fail\n", code=2)
    populated_project.cli(*list_advised_commands(error)[0])
    assert populated_project.export_value_tuples("labels") == [("t1", "ana", "correct", "pass")]
    assert populated_project.export_value_tuples("verdicts") == [("t1", "gpt_4", "correct", "fail")]


def test_advice_for_unnamed_criteria_does_not_make_them_raters(populated_project):
    error = populated_project.import_file("a.csv", "qid,grounded,complete\nt1,yes,no\n", code=2)
    populated_project.cli(*list_advised_commands(error)[0])
    assert populated_project.export_value_tuples("labels") == [
        ("t1", "human", "grounded", "yes"),
        ("t1", "human", "complete", "no"),
    ]


def test_scores_that_repeat_the_input_join_by_id(populated_project):
    populated_project.import_file("a.csv", "id,question,judge_verdict,Clarity (1-5)\nt1,Question t1,fail,4\n")
    assert populated_project.export_value_tuples("verdicts") == [("t1", "judge_verdict", "correct", "fail")]
    assert populated_project.export_value_tuples("labels") == [("t1", "human", "Clarity", "4")]


def test_scores_that_differ_in_an_unread_column_are_not_merged(populated_project):
    error = populated_project.import_file("a.csv", "id,mode,label\nt1,plain,pass\nt1,agent,pass\n", code=2)
    assert "--map id=id+mode" in error.err and list_advised_commands(error) == []


@pytest.mark.parametrize(
    "header, flags",
    [("llm_judge,judge_error", []), ("gpt,gpt_error", ["--judge=gpt"]), ("verdict,error", [])],
)
def test_crash_beside_a_verdict_is_a_failed_verdict(populated_project, header, flags):
    populated_project.import_file("a.csv", f"id,{header}\nt1,fail,timeout\nt2,fail,\n", *flags)
    assert [(row["value"], row["error"]) for row in populated_project.export_rows("verdicts")] == [
        ("", "timeout"),
        ("fail", ""),
    ]


def test_nested_label_records_are_read_with_the_advised_path(empty_project):
    annotations = [{"annotator": "ana", "label": "pass"}, {"annotator": "ben", "label": "fail"}]
    output = empty_project.import_file("a.jsonl", to_jsonl(make_trace_row("t", annotations=annotations))).out
    assert "--records annotations" in output
    empty_project.cli("import", "a.jsonl", "--records", "annotations")
    assert empty_project.export_value_tuples("labels") == [
        ("t", "ana", "correct", "pass"),
        ("t", "ben", "correct", "fail"),
    ]


def test_list_of_ratings_gives_a_label_from_each_rater(empty_project):
    empty_project.import_file("a.jsonl", to_jsonl(make_trace_row("t", ratings=[4, 2])), "--raters", "ratings")
    assert empty_project.export_value_tuples("labels") == [
        ("t", "ratings 1", "tone", "4"),
        ("t", "ratings 2", "tone", "2"),
    ]
    assert "ratings 2" in empty_project.cli("kappa", "a.jsonl", "--raters", "ratings", "--json").out


def test_machine_columns_and_model_names_are_not_labels(populated_project):
    content = "id,annotator,tone,suggested_tone,turn,team\nt1,ana,4,2,1,red\nt1,gpt-4o,3,2,1,red\n"
    output = populated_project.import_file("a.csv", content).out
    assert populated_project.export_value_tuples("labels") == [("t1", "ana", "tone", "4")]
    assert populated_project.export_value_tuples("verdicts") == [("t1", "gpt-4o", "tone", "3")]
    assert "Not read: team." in output and "Not read as labels or verdicts: suggested_tone, turn" in output


def test_pair_codes_are_never_guessed_and_their_mapping_is_remembered(empty_project):
    error = empty_project.import_file("a.jsonl", CODED_PAIRS, code=2)
    assert "--value CODE=SIDE" in error.err and list_advised_commands(error) == []
    empty_project.cli("import", "a.jsonl", "--value=0=a", "--value=1=b", "--value=2=tie")
    assert "--value 0=a" in empty_project.import_file("b.jsonl", CODED_PAIRS.replace("Q", "R")).out
    assert list_values(empty_project, "labels") == ["a", "b", "tie", "a"] * 2


def test_generic_column_is_not_remembered_as_a_judge(populated_project):
    populated_project.import_file("a.csv", "id,label\nt1,pass\n", "--judge", "label")
    populated_project.import_file("b.csv", "id,label\nt2,fail\n")
    assert (list_values(populated_project, "verdicts"), list_values(populated_project, "labels")) == (
        ["pass"],
        ["fail"],
    )


@pytest.mark.parametrize(
    "fields, winners",
    [
        (("answer_1", "answer_2"), ["model_1", "Model 2", "tie (bothbad)"]),
        (("answer_1", "answer_2"), ["a_winner", "[[B>A]]", "A=B"]),
        (("answer_1", "answer_2"), ["oak", "elm", "draw"]),
        (("text_0", "text_1"), ["model_0", "model_1", "tie"]),
    ],
)
def test_pair_spellings_need_no_value_option(empty_project, fields, winners):
    rows = [
        {
            "question": f"Q{index}",
            fields[0]: "A",
            fields[1]: "B",
            "model_a": "oak",
            "model_b": "elm",
            "g1": winner,
        }
        for index, winner in enumerate(winners)
    ]
    empty_project.import_file(
        "a.jsonl", to_jsonl(*rows), "--judge=g1", f"--map=output_a={fields[0]}", f"--map=output_b={fields[1]}"
    )
    assert list_values(empty_project, "verdicts") == ["a", "b", "tie"]


def test_winner_flags_are_one_label(empty_project):
    header = "prompt,response_a,response_b,winner_model_a,winner_model_b,winner_tie\n"
    empty_project.import_file("a.csv", header + "Q,A,B,0,1,0\nR,A,B,0,0,1\n")
    assert list_values(empty_project, "labels") == ["b", "tie"]


def test_missing_code_is_advised_and_counted(populated_project):
    error = populated_project.import_file("a.csv", "id,tone\nt1,4\nt2,9\nt3,2\n", code=2)
    assert "1 value marked as missing" in populated_project.cli(*list_advised_commands(error)[0]).out
    assert list_values(populated_project, "labels") == ["4", "2"]


def test_judge_that_is_mostly_off_the_scale_is_a_mapping_error(populated_project):
    content = "trace_id,judge,criterion,value\nt1,j,correct,SAFE\nt2,j,correct,UNSAFE\nt3,j,correct,SAFE\n"
    assert "3 of the 3 values of the judge j" in populated_project.import_file("a.csv", content, code=2).err
    assert populated_project.export_rows("verdicts") == []
    populated_project.cli("import", "a.csv", "--value", "safe=pass", "--value", "unsafe=fail")
    assert list_values(populated_project, "verdicts") == ["pass", "fail", "pass"]


def test_off_scale_pending_verdicts_stay_pending_until_mapped(populated_project):
    populated_project.import_file("a.csv", "trace_id,judge,criterion,value\nt1,j,ok,SAFE\nt2,j,ok,SAFE\n")
    assert "Still pending" in populated_project.cli("import", "--score", "ok=correct").out
    populated_project.cli("import", "--value", "SAFE=pass")
    assert list_values(populated_project, "verdicts") == ["pass", "pass"]


def test_values_go_to_the_criterion_that_fits_best(populated_project):
    populated_project.write_file(
        "rubric.toml",
        '[criteria.good]\nkind = "binary"\nquestion = "?"\n'
        '[criteria.accuracy]\nkind = "ordinal"\nquestion = "?"\nvalues = ["wrong", "partly", "correct"]\n',
    )
    populated_project.import_file("a.csv", "id,human_label\nt1,correct\nt2,partly\nt3,wrong\n")
    assert {answer[2] for answer in populated_project.export_value_tuples("labels")} == {"accuracy"}


def test_rows_that_differ_outside_the_scores_are_different_traces(empty_project):
    content = "question,answer,context,label\nQ,A,one,pass\nQ,A,two,fail\nQ,A,one,pass\n"
    empty_project.import_file("a.csv", content)
    assert [trace["metadata"]["context"] for trace in empty_project.export_traces()] == ["one", "two"]
    assert list_values(empty_project, "labels") == ["pass", "fail"]
    assert "nothing new" in empty_project.cli("import", "a.csv").out


def test_repeated_key_advises_a_composite_key_that_joins_later_files(empty_project):
    rows = [f"1,{size},Q,A,{rater},pass\n" for size in ("small", "large") for rater in ("ana", "ben")]
    error = empty_project.import_file(
        "a.csv", "task_id,size,input,output,rater,label\n" + "".join(rows), code=2
    )
    empty_project.cli(*list_advised_commands(error)[0])
    empty_project.import_file("b.csv", "size,task,llm_judge\nlarge,1,fail\n", "--map", "id=task+size")
    assert [trace["id"] for trace in empty_project.export_traces()] == ["1/small", "1/large"]
    assert len(empty_project.export_rows("labels")) == 4
    assert empty_project.export_value_tuples("verdicts") == [("1/large", "llm_judge", "correct", "fail")]


@pytest.mark.parametrize(
    "rows, flags, trace_count",
    [
        ("1,Q,Oslo,no\n1,Q,Port Oslo it is,no\n2,R,six,no\n", [], 3),
        ("1,Q,Oslo,no\n1,Q,Port Oslo it is,no\n2,R,six,no\n", ["--map", "id="], 4),
        ("1,Q,Oslo,no\n1,Q,Bergen,no\n2,R,six,no\n", [], 4),
        ("8,Q,Oslo,no\n9,R,six,no\n", [], 3),
        ("2,Q,Oslo,no\n1,R,six,no\n", [], 3),
    ],
    ids=["lost quotes", "ids ignored", "one unmatched row", "other ids", "shuffled ids"],
)
def test_judge_sheet_joins_rater_sheet_by_id_or_content(empty_project, rows, flags, trace_count):
    empty_project.import_file(
        "people.csv", 'id,question,answer,rater_1\n1,Q,Oslo,yes\n1,Q,"""Port Oslo"" it is",no\n2,R,six,yes\n'
    )
    output = empty_project.import_file(
        "judge.csv", "id,question,answer,gpt\n" + rows, "--judge=gpt", *flags
    ).out
    outputs = {trace["id"]: trace["output"] for trace in empty_project.export_traces()}
    assert len(outputs) == trace_count and ("new traces: row 3" in output) == (trace_count == 4)
    assert {"Oslo", "six"} <= {outputs[answer[0]] for answer in empty_project.export_value_tuples("verdicts")}


@pytest.fixture
def two_runs(empty_project):
    for run in ("v1", "v2"):
        empty_project.import_file(f"{run}.csv", f"task_id,input,output\ns0,Q,{run}\n")
    return empty_project


def test_id_that_names_two_runs_is_refused_with_a_command_for_each(two_runs):
    error = two_runs.import_file("labels.csv", LABELS + "s0,ana,correct,fail\n", code=2)
    assert "ambiguous" in error.err and two_runs.export_rows("labels") == []
    outputs = {trace["id"]: trace["output"] for trace in two_runs.export_traces()}
    for command, expected in zip(reversed(list_advised_commands(error)), (["v2"], ["v1", "v2"]), strict=True):
        two_runs.cli(*command)
        assert sorted(outputs[answer[0]] for answer in two_runs.export_value_tuples("labels")) == expected
    assert "nothing new" in two_runs.import_file("back.csv", two_runs.cli("export", "labels").out).out


def test_dates_are_read_by_column_or_refused(populated_project):
    content = "trace_id,rater,criterion,value,at\nt1,{0},correct,pass,04/03/2026\n"
    error = populated_project.import_file("a.csv", content.format("ana"), code=2)
    populated_project.import_file(
        "b.csv", content.format("ben") + "t2,ben,correct,pass,3/14/2026 1:00 PM\nTotal,,,,\n"
    )
    populated_project.cli(*list_advised_commands(error)[0])
    assert sorted((row["rater"], row["at"][:13]) for row in populated_project.export_rows("labels")) == [
        ("ana", "2026-03-04T00"), ("ben", "2026-03-14T13"), ("ben", "2026-04-03T00"),
    ]  # fmt: skip


def test_metadata_dates_and_numbers_are_stored_in_one_notation(empty_project):
    empty_project.import_file(
        "a.csv", "id;input;output;date;latency\n1;Q;A;04.03.2026;1,250\n2;R;B;14.03.2026;1,5\n"
    )
    assert empty_project.export_traces()[0]["metadata"] == {"date": "2026-03-04", "latency": "1.25"}


def test_skip_bad_is_advised_with_what_it_stores(populated_project):
    error = populated_project.import_file("a.csv", "id,tone\nt1,1\nt2,2\nt9,3\n", code=2)
    assert "stores 2 labels, and skips 1 row" in error.err
    populated_project.cli(*list_advised_commands(error)[0])
    assert list_values(populated_project, "labels") == ["1", "2"]


def test_skips_and_comments_without_an_answer_are_imported(populated_project):
    content = (
        LABELS.replace("\n", ",comment,skipped\n") + "t1,ana,tone,,cut off,true\nt2,ana,tone,,odd,false\n"
    )
    [summary] = populated_project.import_file("a.csv", content, "--json").json["files"]
    assert (summary["labels"], summary["skips"]) == (0, 1)
    assert "2 answers already stored" in populated_project.cli("import", "a.csv").out


def count_selected_traces(selection):
    with open_project() as project:
        return len(read_selected_traces(project.db, "tone", selection))


def test_selection_applies_to_its_files_or_to_labels_that_have_none(populated_project):
    populated_project.import_file("a.csv", "id,tone\nt1,1\nt2,1\n")
    populated_project.import_file("b.csv", "id,tone\nt3,1\n", "--selection", "targeted")
    assert (count_selected_traces("random"), count_selected_traces("targeted")) == (0, 1)
    populated_project.cli("import", "--selection", "random")
    assert (count_selected_traces("random"), count_selected_traces("targeted")) == (2, 1)


def test_labelled_sheet_starts_a_project_but_plain_import_does_not(cli, tmp_path):
    (tmp_path / "a.csv").write_text("input,output,ana\nQ,A,pass\n", encoding="utf-8")
    cli("import", "a.csv", code=2)
    assert "1 trace, 1 label" in cli("import", "a.csv", "--raters", "ana").out


def test_project_that_an_import_starts_has_the_criterion_of_the_sheet(cli, tmp_path):
    (tmp_path / "a.csv").write_text("input,output,ana\nQ,A,yes\nR,B,no\n", encoding="utf-8")
    assert (
        "2 labels" in cli("import", "a.csv", "--raters=ana", "--criterion=grounded", "--selection=random").out
    )
    with open_project() as project:
        assert list(project.rubric.criteria) == ["grounded"]
        assert len(read_selected_traces(project.db, "grounded", "random")) == 2


def test_terminal_shows_guessed_roles_takes_corrections_and_asks_for_the_selection(empty_project):
    empty_project.import_file("pool.jsonl", to_jsonl(make_trace_row("1")))
    empty_project.write_file("a.csv", "antwort,frage,ana\nIt is Ana.,Who is it?,4\n")
    with PtyDriver(["import", "a.csv"], empty_project.project_directory, size=(120, 70)) as terminal:
        assert re.search(r"antwort +input +It is Ana", terminal.wait_for("Press Enter"))
        terminal.child.send("antwort=output\ninput=frage\nana=labels\n\n")
        terminal.wait_for("cover 1 of 2 traces")
        terminal.child.send("random\n")
        assert (
            "reviewer import a.csv --map output=antwort --map input=frage --raters ana"
            in terminal.wait_for("Recorded")
        )
    assert list_exchanges(empty_project)[1] == EXCHANGES[0] and count_selected_traces("random") == 1


def test_terminal_asks_what_each_pair_code_means(empty_project):
    empty_project.write_file("a.jsonl", CODED_PAIRS)
    with PtyDriver(["import", "a.jsonl"], empty_project.project_directory, size=(120, 40)) as terminal:
        terminal.wait_for("What does '0' mean?")
        terminal.child.send("tie\na\nb\n")
        terminal.wait_for("--value 0=tie --value 1=a --value 2=b")
    assert list_values(empty_project, "labels") == ["tie", "a", "b", "tie"]
