import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stager.directives.envelope import Envelope, open_envelope
from stager.directives.grammar import parse
from stager.directives.names import JobNames
from stager.errors import StagerError
from stager.model.records import Job
from stager.model.request import Location, Output, When

TASK = Job("tier2", 4712, 0, "train", array_id=4711, task_id=7)
HOMES = {"ada": "/home/ada", "bo": "/home/bo"}


def read(*lines, job=TASK, exports=True, **variables):
    envelope = Envelope([(f"line {n}", line) for n, line in enumerate(lines, 2)], variables, "/work", exports=exports)
    return parse(envelope, JobNames(envelope, job, "ada", HOMES.get), lambda path, write=False: Location("s", path))


@pytest.mark.parametrize(
    ("word", "path"),
    [
        ("/a/b/", "/a/b"),
        ("./a//b/.", "/work/a/b"),
        ("../a", "/work/../a"),
        ("'a b'\\ \"c d\"", "/work/a b c d"),
        ("~/a", "/home/ada/a"),
        ("~bo", "/home/bo"),
        ("'~'/a", "/work/~/a"),
        ("$HOME/${USER}x", "/home/ada/adax"),
        ("$ODD", "/work/a b*%j$X"),
        ("'$ODD'", "/work/$ODD"),
        ('"\\$ODD\\n"', "/work/$ODD\\n"),
        ("%j-%A-%a-%3a-%u-%x-%%j", "/work/4712-4711-7-007-ada-train-%j"),
        ("%99a", "/work/0000000007"),
        ("$SLURM_ARRAY_JOB_ID.$SLURM_ARRAY_TASK_ID", "/work/4711.7"),
        ("a%20b%", "/work/a%20b%"),
        ("a#b", "/work/a#b"),
        ("year=2020", "/work/year=2020"),
        ("'*.txt'", "/work/*.txt"),
    ],
)
def test_paths(word, path):
    (wanted,) = read(f"in {word}", ODD="a b*%j$X", HOME="/forged").inputs

    assert wanted.location.path == path


@pytest.mark.parametrize(
    ("word", "in_array", "url"),
    [
        ("davs://h/a%20job%3A%C3%A9%c3%a9", True, "https://h/a job:éé"),
        ("root://h//%j-%3a-%03a-%A_%a-%%20", True, "root://h/4712-007-007-4711_7-%20"),
        ("https://h/a%3ab%20u", False, "https://h/a:b u"),
        ("https://h/%x", False, "https://h/50%20?"),
        ("$URL/%u", False, "s3://b/a b/ada"),
        ("http://[::1]/x", False, "http://[::1]/x"),
    ],
)
def test_urls(word, in_array, url):
    (wanted,) = read(f"in {word}", job=TASK if in_array else Job("c", 1, 0, "50%20?"), URL="s3://b/a%20b").inputs

    assert (wanted.location.path, wanted.name) == (url, url.rpartition("/")[2])


@given(st.text(st.characters(exclude_characters="/%\0\n", codec="utf-8"), min_size=1, max_size=40))
def test_any_name_can_be_quoted_as_in_a_shell(name):
    (wanted,) = read(f"in {shlex.quote('x' + name)} # comment").inputs

    assert wanted.name == "x" + name


@given(st.lists(st.sampled_from([*"'\"\\$%{}~*;# =/.1aj\t\0", "in ", "out ", "scratch ", "to=", "as=", "size=", ".."])))
def test_any_line_is_read_or_refused_with_its_number(pieces):
    try:
        outcome = read("".join(pieces))
    except StagerError as error:
        outcome = error.message
    assert outcome.startswith("line 2: ") if isinstance(outcome, str) else not outcome.empty


def test_outputs():
    request = read("OUT r/ TO=~/r When=Failure; out 'a*'/*.log \\\r", " into=logs optional\r")

    assert request.outputs == (
        Output("r", Location("s", "/home/ada/r"), when=When.FAILURE),
        Output("a[*]/*.log", Location("s", "/work/logs"), into=True, glob=True, optional=True),
    )


@pytest.mark.parametrize(
    ("size", "size_bytes"),
    [("3.5TB", 3_500_000_000_000), ("1.5 GiB", 3 * 2**29), ("'1.5 GiB'", 3 * 2**29), ("200g", 200 * 2**30), ("0", 0)],
)
def test_sizes(size, size_bytes):
    assert read(f"scratch size={size}").scratch_bytes == size_bytes


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("", "needs in, out or scratch"),
        ("otu r to=x", "did you mean 'out'?"),
        ("in", "in PATH"),
        ("in a b", "quote a path with spaces"),
        ("in a as = b", "no spaces around the ="),
        ("in a as=../b", "without '..'"),
        ("in a as=b as=c", "given twice"),
        ("in /x/a; in /y/a", "as=NAME"),
        ("in a as=d/a; in d", "as=NAME"),
        ("in d; in a as=d/a", "as=NAME"),
        ("in /", "add as=NAME"),
        ("in *.fastq", "stage its directory"),
        ("in ftp://a/b", "Stager does not speak 'ftp:'"),
        ("in 'a", "add the closing '"),
        ("in \u201ca b\u201d", "use a plain"),
        ("in a \\", "continue it"),
        ("in $1", "export the value"),
        ("in $(pwd)", "export the value"),
        ("in ${A:-b}", "export the value"),
        ("in $EMPTY/data", "$EMPTY is empty"),
        ("in $SLURM_PROCID", "not known before the job runs"),
        ("in ~nobody", "write the path in full"),
        ("in %N", "use %j"),
        ("in " + "x" * 256, "shorten it"),
        ("out r", "either to="),
        ("out r to=a into=b", "either to="),
        ("out r too=a", "did you mean 'to'?"),
        ("out /r to=a", "relative path"),
        ("out $STAGER_DIR/r to=a", "leave out $STAGER_DIR"),
        ("out *.log to=a", "use into="),
        ("out r to=a when=sucess", "did you mean 'success'?"),
        ("scratch 200G", "size=200G"),
        ("in a reads=90x", "use one of: as"),
        ("scratch", "size=200G"),
        ("scratch size=1,5G", "write it like"),
        ("scratch size=1G; scratch size=2G", "keep one"),
        ("out r to=a;" * 1001, "more than 1000"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes(line, mend):
    with pytest.raises(StagerError, match="line 2: ") as refusal:
        read(line, EMPTY="")

    assert mend in refusal.value.message


def test_srun_passes_no_variables():
    with pytest.raises(StagerError, match="srun and salloc pass no variables"):
        read("in $DATA", exports=False)


@pytest.mark.parametrize(
    "text", ["", "v2:00", "v1:zz", "v1:" + b"line\0only two".hex(), "v1:" + "00" * 300_000], ids=range(5)
)
def test_a_forged_envelope_is_refused(text):
    with pytest.raises(StagerError, match="bad-input"):
        open_envelope(text)
