from pathlib import Path

import pytest

from mil_bench.common.errors import InputError
from mil_bench.data.readers import read_file
from mil_bench.settings.reading import ReadOptions

WEKA = r"""% it's a comment
@RELATION 'two molecules'
@attribute 'molecule name' {'m 1',007}
@attribute bag RELATIONAL
  @attribute f1 numeric
  @attribute f2 real
@end bag
@attribute activity{0,1}

@data
'm 1',"1.5,-2\n3,4e1",1 % active
007, '5, 6', 0
"""
FLAT = "@attribute mol string\n@attribute f1 real\n@attribute f2 real\n@attribute class {0,1}\n@data\n"


@pytest.mark.parametrize(
    "text", [WEKA, "\ufeff" + WEKA.replace("\n", "\r\n"), FLAT + "'m 1',1.5,-2,1\n007,5,6,0\n'm 1',3,40,1\n"]
)
def test_bags_ids_and_labels(read_text, text):
    dataset = read_text(text, "t.arff")
    assert (dataset.ids, dataset.labels.tolist()) == (("m 1", "007"), [1, 0])
    assert [bag.tolist() for bag in dataset.bags] == [[[1.5, -2], [3, 40]], [[5, 6]]]


def test_unknown_classes_are_for_prediction_only(read_text):
    text = WEKA.replace("', 0", "', ?")
    assert read_text(text, "t.arff", labelled=False).labels.tolist() == [0, -1]
    with pytest.raises(InputError, match="line 12: bag '007' has no label"):
        read_text(text, "t.arff")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5, 6", "5, ?", "line 12, column 'f2': '.' is a missing value"),
        ("3,4e1", "3", "line 11: bag 'm 1', instance 2 has 1 values, but the header declares 2"),
        ("'5, 6'", "''", "line 12: bag '007' is empty"),
        ("007, ", "'m 1', ", "line 12: bag 'm 1' is already on line 11"),
        ("'5, 6'", "'5, 6", "line 12: a quotation mark is not closed"),
        ("'5, 6'", "'{0 5}'", "sparse ARFF"),
        ("@end bag", "", "line 10: expected @attribute or @end"),
        ("activity{0,1}", "more relational", "second relational"),
    ],
)
def test_refusals(read_text, old, new, message):
    with pytest.raises(InputError, match=message):
        read_text(WEKA.replace(old, new), "t.arff")


def test_the_example_holds_the_first_bags_of_the_example_table():
    examples = Path(__file__).parents[2] / "datasets" / "examples"
    arff, table = (read_file(examples / name, ReadOptions()) for name in ("example_bags.arff", "example_instances.csv"))
    assert [bag.tolist() for bag in arff.bags] == [bag.tolist() for bag in table.bags][:20]
    assert arff.labels.tolist() == table.labels[:20].tolist()
