import pytest

from tests.evaluation.samples import OPTIONS, ovo, streaming
from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.evaluation import BENCHMARKS
from vllm_objectstream.evaluation.results import Results

QUESTIONS = [("Action Perception", 7, "01:02:03", "C"), ("Counting", 8, "08:01", "A")]


@pytest.fixture
def files(tmp_path):
    json, csv = streaming(tmp_path, *QUESTIONS)
    return {"ovo": ovo(tmp_path, ("EPM", "a/b.mp4", 15.13, 2)), "json": json, "csv": csv}


def read(path):
    return BENCHMARKS["ovo-bench" if path.name.startswith("ovo") else "streamingbench"].read(path)


def test_streamingbench_has_the_same_questions_in_both_formats(files):
    questions = read(files["csv"])
    assert questions == read(files["json"])
    assert [(q.task, q.time, q.answer) for q in questions] == [("ACP", 3723, "C"), ("CT", 481, "A")]
    assert "\n" + "\n".join(OPTIONS) + "\n" in questions[0].prompt


def test_options_without_letters_get_them(files):
    path, before = files["json"], read(files["json"])
    text = path.read_text()
    for letter in "ABCD":
        text = text.replace(f'"{letter}. ', '"')
    path.write_text(text)
    assert read(path) == before


@pytest.mark.parametrize("kind", ["ovo", "json", "csv"])
def test_a_file_saved_on_windows_reads_the_same(files, kind):
    path, before = files[kind], read(files[kind])
    text = path.read_text("utf-8")
    path.write_text(text + "\n\n", "utf-8-sig", newline="\r\n")
    assert read(path) == before
    path.write_text(text, "utf-16")
    with pytest.raises(ObjectStreamError, match="Save it as UTF-8"):
        read(path)


def test_a_spreadsheets_semicolons_and_empty_rows(tmp_path):
    path = tmp_path / "questions.csv"
    path.write_text(
        "Question_ID;task_type;question;time_stamp;answer;options\n;;;;;\n"
        "x_sample_3_1;Counting;How many, now?;0:01:05;b;['A. 1', 'B. 2']\n"
    )
    [question] = read(path)
    assert (question.video[0], question.time, question.answer) == ("sample_3/video.mp4", 65, "B")


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("ovo", '"gt": 2', '"gt": 3', "entry 1: gt is 3"),
        ("ovo", '"EPM"', '"EMP"', "entry 1: task is 'EMP'"),
        ("ovo", "15.13", "-1", "realtime is -1"),
        ("ovo", '"realtime"', '"time"', "realtime is missing"),
        ("ovo", "]", "", "not valid JSON"),
        ("json", "Counting", "Emotion Recognition", "entry 2: .* only the real-time tasks"),
        ("csv", "08:01", "0.0056", "line 3: time_stamp is '0.0056'"),
        ("csv", ",C,", ",E,", "line 2: answer is 'E'"),
        ("csv", "['A.", "A.", "line 2: options is"),
        ("csv", "question_id", "Title\nquestion_id", "first line must be a header"),
    ],
)
def test_a_fault_is_named_with_its_place(files, kind, old, new, cause):
    path = files[kind]
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ObjectStreamError, match=cause):
        read(path)


def test_results_open_after_the_server_has_gained_a_setting(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"settings": {"fps": 1}}\n')
    assert Results(path, {"fps": 1, "name_threshold": 0.72}).replies == {}
    with pytest.raises(ObjectStreamError, match="fps was 1"):
        Results(path, {"fps": 2, "name_threshold": 0.72})
