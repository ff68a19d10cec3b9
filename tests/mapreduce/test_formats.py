"""Reading files: the same records at every split size, or an error that says where."""

import bz2
import codecs
import csv
import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridnode.mapreduce import InputError, read_records
from gridnode.mapreduce.formats import streams
from gridnode.transport.errors import ConfigError

zstd = __import__(streams.ZSTD, fromlist=["compress"])
ROWS = [{"name": "Zoë", "size": "1,5"}, {"name": "Bo", "size": "2"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


@pytest.fixture(scope="module")
def read(folder):
    def values(name, data, every_size=True, **options):
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        whole = list(read_records(folder / name, **options))
        for size in range(1, len(data) + 2) if every_size else ():
            assert list(read_records(folder / name, split_size=size, **options)) == whole
        return [value for _, value in whole]

    return values


def test_line_ends(read, folder):
    assert read("a.txt", "p\r\nq\r\n\r\nr") == ["p", "q", "", "r"]
    assert [key for key, _ in read_records(folder / "a.txt")] == [
        (str(folder / "a.txt"), at) for at in (0, 3, 6, 8)
    ]
    assert read("a.txt", "a\x0cb\u2028c\x85\rd\n") == ["a\x0cb\u2028c\x85", "d"]
    assert read("a.txt", "") == read("a.txt", "\ufeff") == []


@given(st.text("ab\r\né", max_size=30), st.integers(1, 9))
def test_lines_are_pythons_at_any_read_size(read, text, read_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "READ_BYTES", read_bytes)
        assert read("a.txt", text) == [
            line.rstrip("\n") for line in io.StringIO(text, newline=None)
        ]


def test_encodings(read):
    assert read("a.txt", "\ufeffé€\n😀\n") == ["é€", "😀"]
    assert read("a.txt", "é€\n😀\n".encode("utf-16"), encoding="UTF-16") == ["é€", "😀"]
    assert read("a.txt", b"caf\xe9\x85\n", encoding="latin-1") == ["café\x85"]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.txt", b"ok\ncaf\xe9\n", r"a\.txt, at byte 6.*--encoding"),
        ("a.txt", "text\n".encode("utf-16"), "--encoding utf-16"),
        ("a.txt", "text\n".encode("utf-16-le"), "--encoding utf-16"),
        (
            "a.gz",
            gzip.compress(b"line\n" * 999)[:-12],
            r"a\.gz is damaged or cut short by byte \d+",
        ),
        ("a.gz", b"", "cut short"),
        ("a.zst", zstd.compress(b"line\n" * 999)[:-3], "cut short"),
        ("a.xz", lzma.compress(b"a\n") + b"junk and more junk", "damaged"),
        ("a.bz2", bz2.compress(b"a\n") + b"X" + bz2.compress(b"b\n")[1:], "damaged"),
        *((f"a.{suffix}", bytes(64), "damaged") for suffix in ("gz", "bz2", "xz", "zst")),
        ("a.xlsx", b"PK\x03\x04\xff", "spreadsheet"),
        ("a.csv", b"Sales, 2024\na,b\n1,2\n", "--skip-lines"),
        ("a.csv", b"Acme, Inc.\n\nitem,units\nbolt,3\n", "--skip-lines"),
        ("a.csv", b"id,\n1,x\n2,y\n", "--skip-lines"),
        ("a.csv", b"Details,,Values\nid,name,amount\n1,Ann,2\n2,Bo,3\n", "--skip-lines"),
        ("a.csv", b"Staff list\n\nname\nAnn\n", "--skip-lines"),
        ("a.csv", b"# Exported today\nname\nAnn\n", "--skip-lines"),
        ("a.csv", b"price\n1,5\n2,5\n", "--delimiter"),
        ("a.csv", "a,b\n1,2\n\ufeffa,b\n".encode(), "header comes again"),
        ("a.tsv", b'size\titem\n"5\tnail\n6\tbolt\n7"\tnut\n', "--no-quotes"),
        ("a.jsonl", b'{"a": 1}\n{"a":\n', "at byte 9.*not one JSON value"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "at byte 4.*quotes"),
        ("a.csv", b"a,b\n1,2\n1,2,3\n", "at byte 8.*3 fields.*has 2"),
        ("a.csv", b"a,b\n1,2\na,b\n", "header comes again"),
        ("a.csv", b"a,a\n1,2\n", "'a' twice"),
        ("a.csv", b"a;b,c\n1;2,3\n", "--delimiter"),
        ("a.csv", b"name\nSmith; J\nDoe; A\n", "--delimiter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(read, name, data, words):
    with pytest.raises(InputError, match=words):
        read(name, data)


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_compressed_files_of_several_members(read, suffix, module):
    data = module.compress(b"a,b\n1,2\n") + module.compress(b"3,4\n")
    assert read(f"t.CSV.{suffix}", data, False) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    assert read("unnamed", data, False) == ["a,b", "1,2", "3,4"]


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_a_zeroed_stream_is_no_padding(read, module):
    first, last = module.compress(b"a\n"), module.compress(b"b\n")
    for block in (512, 10240):
        assert read("padded", (first + last).ljust(block, b"\0"), False) == ["a", "b"]
    for damaged in (
        first + bytes(len(last)),
        first + bytes(len(last)) + last,
        first + last.rjust(512 - len(first), b"\0"),
        first.ljust(1024, b"\0"),
        first.ljust(20480, b"\0"),
    ):
        with pytest.raises(InputError, match=r"damaged.* \d+ zeros stand where a stream should"):
            read("zeroed", damaged, False)


def test_zstd_may_hold_frames_to_skip(read):
    skipped = b"\x50\x2a\x4d\x18\4\0\0\0" + bytes(4)  # pzstd puts one before each frame
    data = (skipped + zstd.compress(b"line\n" * 200_000)) * 2 + skipped
    assert read("a.zst", data, False) == ["line"] * 400_000


@given(st.lists(st.tuples(*[st.text('x,;"\r\n é', max_size=5)] * 2), max_size=5))
def test_csv_is_what_python_reads(read, rows):
    file = io.StringIO(newline="")
    csv.writer(file).writerows([("a", "b"), *rows, ('5" disk', "z")])
    text = file.getvalue().replace('"5"" disk"', '5" disk')
    expected = [
        r for r in csv.DictReader(io.StringIO(text, newline="")) if (r["a"] + r["b"]).strip()
    ]
    assert read("t.csv", text) == expected


@pytest.mark.parametrize(
    "text",
    [
        'name,size\nZoë,"1,5"\nBo,2',
        '\ufeffname,size\r\nZoë,"1,5"\r\nBo,2\r\n',
        "name;size\nZoë;1,5\nBo;2\n",
        "sep=;\nname;size\nZoë;1,5\nBo;2\n",
        "name\tsize\rZoë\t1,5\rBo\t2\r",
        '\nname, size,\n\nZoë,"1,5",\n,,\nBo,2,\n\n',
        'Sizes in 2026\nname,size\nZoë,"1,5"\nBo,2\n',
        "Sizes, as measured;\n;\nname;size\nZoë;1,5\nBo;2\n",
        "Sizes\n\nname;size\nZoë;1,5\nBo;2\n",
    ],
)
def test_csv_as_people_save_it(read, text):
    assert read("t.csv", text) == ROWS


def test_hints_settle_what_cannot_be_guessed(read, folder):
    assert read("t.csv", "Sales, 2024\na,b\n1,2\n", skip_lines=1) == [{"a": "1", "b": "2"}]
    assert read("t.csv", "1;2\n3;4", columns=["a", "b"]) == [
        {"a": "1", "b": "2"},
        {"a": "3", "b": "4"},
    ]
    assert read("t.tsv", 'a\tb\n"5\tx\n7"\ty', quotes=False) == [
        {"a": '"5', "b": "x"},
        {"a": '7"', "b": "y"},
    ]
    with pytest.raises(InputError, match="says that it is UTF-8"):
        read("t.txt", "\ufeffé", encoding="latin-1")
    (folder / "_SUCCESS").touch()
    with pytest.raises(InputError, match="--columns key,value"):
        read("part-00000.tsv", "be\t2\nis\t1\n")


def test_other_formats(read):
    assert read("padded.xz", lzma.compress(b"a\n") + bytes(4) + lzma.compress(b"b\n"), False) == [
        "a",
        "b",
    ]
    padded = gzip.compress(b"line\n" * 200_000) * 2 + bytes(9)
    assert read("long.gz", padded, False) == ["line"] * 400_000
    assert read("long.bz2", bz2.compress(b"line\n" * 200_000) * 2, False) == ["line"] * 400_000
    assert read("t.csv", "name\nZoë\nBo\n") == [{"name": "Zoë"}, {"name": "Bo"}]
    assert read("t.tsv", "name;size\nZoë;1,5\nBo;2\n") == ROWS
    assert read("t.tsv", "name\nAnn, B\nBo\nCy\n") == [{"name": n} for n in ("Ann, B", "Bo", "Cy")]
    assert read("t.tsv", "name\tsize\nZoë\t1,5\nBo\t2\n") == ROWS
    assert read("t.jsonl", codecs.BOM_UTF8 + b'{"a": 1}\r\n\n[2]') == [{"a": 1}, [2]]
    assert read("t.csv", "a\r\nb\n", format="whole") == ["a\r\nb\n"]
    assert read(
        "t.bin.gz", gzip.compress(b"abcd"), reader=lambda path, file: enumerate(file.read())
    ) == [*b"abcd"]


def test_a_file_that_is_rewritten_in_mid_run_is_an_error(tmp_path):
    (tmp_path / "a").write_text("one\ntwo\n")
    records = read_records(tmp_path / "a", split_size=1)
    (tmp_path / "b").write_text("six\nten\n")
    (tmp_path / "b").replace(tmp_path / "a")
    with pytest.raises(InputError, match="changed"):
        list(records)


def test_an_empty_value_in_a_single_column_is_a_record(read):
    assert read("t.csv", 'a\nx\n""\n\n" "\ny\n') == [{"a": v} for v in ("x", "", " ", "y")]
    assert read("t.csv", '""\nx\n', columns=["a"]) == [{"a": ""}, {"a": "x"}]


def test_a_header_with_a_blank_line_in_a_name(read):
    assert read("t.csv", '"a\n\nb",c\n1,2\n') == [{"a\n\nb": "1", "c": "2"}]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("id, name\n1, Ann\n", "Ann"),
        ('id; "name"\n1; "Ann; B"\n', "Ann; B"),
        ('People in 2026\n\nid, name\n1, "Ann, B"\n', "Ann, B"),
        ('id, name\n1," Ann"\n', " Ann"),
        ("id,name\n1, Ann\n", " Ann"),
        ('id," name"\n1, Ann\n', " Ann"),
    ],
)
def test_spaces_after_the_delimiters_go_if_the_header_has_them(read, text, name):
    assert read("t.csv", text) == [{"id": "1", "name": name}]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,\n1,2,\n",
        "a,b \n1,2\n",
        "a , b\n1 , 2\n",
        '\ufeff"a","b"\n1,2\n',
        "\ufeffa\n1\n",
        '\ufeff"a"\n1\n',
    ],
)
def test_two_joined_files_are_found_out(read, text):
    assert len(read("t.csv", text)) == 1
    with pytest.raises(InputError, match="header comes again"):
        read("t.csv", text * 2)


def test_padding_goes_only_if_it_is_the_files_manner(read):
    ann = [{"id": "1", "name": "Ann"}]
    for text in ("id , name\n1 , Ann \n", "id ,name\n1 ,Ann\n", 'id  , name\n1   , "Ann"\n'):
        assert read("t.csv", text) == ann
    assert read("t.csv", 'a , b, c\n"""1 ", 1 , " 2 "\n') == [{"a": '"1 ', "b": "1", "c": " 2 "}]
    assert read("t.csv", '1, "Ann"\n', columns=["id", "name"]) == ann
    assert read("t.csv", "1, Ann\n2,Bo\n", columns=["id", "name"])[0]["name"] == " Ann"
    assert read("t.tsv", "id\t code\n1\t  x\n") == [{"id": "1", "code": "  x"}]
    assert read("t.csv", "a,b, c\n1,  x,y\n") == [{"a": "1", "b": "  x", "c": "y"}]


def test_a_comment_is_no_header_and_a_short_row_picks_no_delimiter(read):
    for top in ("# made by x, v1\n", "#made by x, v1\n", "# a\n# b, c\n", "# a, b\n# c, 2\n"):
        with pytest.raises(InputError, match="--skip-lines"):
            read("t.csv", f"{top}id,name\nx,Ann\n")
    assert read("t.csv", "#,name\nx,Ann\n") == [{"#": "x", "name": "Ann"}]
    assert read("t.csv", "# of items,name\n1,Ann\n") == [{"# of items": "1", "name": "Ann"}]
    with pytest.raises(InputError, match="--delimiter"):
        read("t.csv", "name;size, cm\nAnn;1,5\nBo, B\nCy;2,5\n")
    assert len(read("t.csv", "name;size, cm\nAnn;1,5\nBo;2\nCy;2,5\n")) == 3


@pytest.mark.parametrize("written", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_bom_must_agree_with_the_encoding(read, written):
    data = "\ufeffa,b\n1,2\n".encode(written)
    assert read("t.csv", data, encoding=written) == [{"a": "1", "b": "2"}]
    for named in {"utf-8", "cp1252", "utf-16-le", "utf-16-be"} - {written}:
        with pytest.raises(InputError, match=f"says that it is {written.upper()}"):
            read("t.csv", data, encoding=named)


def test_lines_are_skipped_in_text_and_json_lines(read):
    text = "title\r\n\n1\n2"
    assert read("t.txt", text, format="text", skip_lines=2) == ["1", "2"]
    assert read("t.jsonl", text, skip_lines=1) == [1, 2]
    assert read("t.jsonl", text, skip_lines=9) == []
    assert read("t.jsonl.gz", gzip.compress(text.encode()), skip_lines=3) == [2]
    assert read("t.jsonl", text.encode("utf-16"), encoding="utf-16", skip_lines=3) == [2]
    with pytest.raises(ConfigError, match="skip_lines does not apply"):
        read("t.txt", text, format="whole", skip_lines=1)


@pytest.mark.parametrize("name", ["a.txt", "a.log"])
def test_skipping_lines_leaves_text_as_text(read, name):
    text = "title\na,b\n1,2\n"
    assert read(name, text, skip_lines=1) == ["a,b", "1,2"]
    assert read(name, text, skip_lines=0) == ["title", "a,b", "1,2"]
    for hint in ({"format": "csv"}, {"delimiter": ","}):
        assert read(name, text, skip_lines=1, **hint) == [{"a": "1", "b": "2"}]


@pytest.mark.parametrize(
    "lines",
    [
        ["sentence", "No comma here", "Hello, world", "Yes, please", "No, thanks"],
        ["Full name", "Smith, John", "Doe, Jane"],
        ["Name, in full", "Ann", "Bo"],
    ],
)
def test_one_column_of_tsv_may_hold_commas(read, lines):
    assert read("t.tsv", "\n".join(lines)) == [{lines[0]: line} for line in lines[1:]]


def test_a_header_may_begin_with_a_hash(read):
    for x, y in (("1.0e+00", "-2.5E-03"), ("nan", "-inf"), (".5", ".25")):
        assert read("t.csv", f"# x,y\n{x},{y}\n") == [{"# x": x, "y": y}]
        assert read("t.csv", f"# x\n{x}\n{y}\n") == [{"# x": x}, {"# x": y}]
    for name, mark in (("t.tsv", "\t"), ("t.csv", ",")):
        text = f"#OTU ID{mark}taxonomy\nOTU1{mark}Bacteria\n"
        assert read(name, text) == [{"#OTU ID": "OTU1", "taxonomy": "Bacteria"}]


@pytest.mark.parametrize(
    ("title", "row"),
    [
        ("#generated,v1", "1,Ann"),
        ("#generated,v1", "x,Ann"),
        ("#staff,2026-01-02", "x,Ann"),
        ("##source=hr,all", "x,Ann"),
        ("#staff,all", "1,Ann"),
        ("#staff,all", "u1,Ann"),
    ],
)
def test_a_hash_line_as_wide_as_the_header_is_asked_about(read, title, row):
    with pytest.raises(InputError, match=f"may be '{title}' or 'id,name'.*--skip-lines"):
        read("t.csv", f"{title}\nid,name\n{row}\n")
    key = row.split(",")[0]
    assert read("t.csv", f"{title}\nid,name\n{row}\n", skip_lines=1) == [{"id": key, "name": "Ann"}]
    assert read("t.csv", f"#id,name\n{row}\n{row}\n") == [{"#id": key, "name": "Ann"}] * 2


def test_a_header_with_a_hash_may_look_like_a_stamp(read):
    with pytest.raises(InputError, match="or 'item,2024'"):
        read("t.csv", "#generated,v1\nitem,2024\na,1\n")
    assert read("t.csv", "#created,v1\n2026-01-02,x\n") == [{"#created": "2026-01-02", "v1": "x"}]
    assert read("t.csv", "#id,v1\nx,y\n", skip_lines=0) == [{"#id": "x", "v1": "y"}]


def test_the_number_of_columns_picks_the_delimiter(read):
    text = "1,Toy Story,Animation|Comedy\n2,Jumanji,Adventure|Fantasy\n3,Heat,Action"
    rows = read("t.csv", text, columns=["id", "title", "genres"])
    assert [",".join(row.values()) for row in rows] == text.split("\n")
    with pytest.raises(InputError, match="--delimiter"):
        read("t.csv", "1,a|b\n2,c|d\n", columns=["x", "y"])


@pytest.mark.parametrize("mark", ";\t|")
def test_a_title_right_above_the_header(read, mark):
    table = f"name{mark}size\nZoë{mark}1,5\nBo{mark}2\n"
    assert read("t.csv", f"# made by x\n{table}") == ROWS
    assert read("t.csv", f"Sizes in 2026\n{table}", delimiter=mark) == ROWS
    with pytest.raises(InputError, match="--skip-lines"):
        read("t.csv", f"Full name\nSmith{mark}J\nDoe{mark}A\n")


@given(
    st.lists(st.tuples(*[st.text('x,;" \n', max_size=5)] * 2), max_size=3),
    st.sampled_from([" , ", "  ,", " ; "]),
    st.sampled_from(["\n", " \r\n"]),
)
def test_spaces_after_closing_quotes_are_dropped(read, rows, mark, end):
    rows = [("a", "b"), ("1", "2"), *((a, f"y{b}") for a, b in rows)]
    lines = [mark.join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows]
    assert read("t.csv", end.join(lines) + end) == [{"a": a, "b": b} for a, b in rows[1:]]


def test_spaces_after_closing_quotes_go_only_in_a_padded_file(read):
    assert read("t.csv", '"a" , b\n5" , "y" ') == [{"a": '5"', "b": "y"}]
    assert read("t.csv", '"x" , "y"', columns=["a", "b"]) == [{"a": "x", "b": "y"}]
    for header in ("a,b", "a ,b"):
        with pytest.raises(InputError, match="spaces follow a closing quote"):
            read("t.csv", f'{header}\n"x" , "y"\n')
    with pytest.raises(InputError, match="quotes do not pair up"):
        read("t.csv", 'a , b\n"x" "z", y\n')
