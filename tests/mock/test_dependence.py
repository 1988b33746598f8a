"""A mock is taken from all of the data, keeps its dependence, and `compare` measures that."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tfsynth
from tfsynth import Like, compare, infer_schema

COUNT = 3000
rng = np.random.default_rng(0)


def shop():
    hidden, country = rng.normal(size=COUNT), rng.choice(["DE", "FR", "US", "JP"], COUNT)
    spend = np.exp(hidden + 0.3 * rng.normal(size=COUNT))
    buys = hidden + (country == "US") + 0.5 * rng.normal(size=COUNT) > 0.5
    return pd.DataFrame(
        {
            "order_id": rng.permutation(COUNT),
            "age": np.round(40 + 8 * hidden).astype(int),
            "spend": np.where(rng.random(COUNT) < 0.1 + 0.3 * buys, np.nan, spend),
            "tier": np.array(["mid", "gold", "low"])[(hidden > 0.5) + 2 * (hidden < -0.5)],
            "country": country,
            "currency": pd.Series(country).map(
                {"DE": "EUR", "FR": "EUR", "US": "USD", "JP": "JPY"}
            ),
            "buys": np.where(buys, "yes", "no"),
        }
    )


SHOP = shop()


@pytest.fixture(scope="module")
def mock():
    return Like(SHOP, label="buys", size=2 * COUNT)


def test_columns_keep_their_correlations_gaps_keys_and_what_they_determine(mock):
    x, y = mock.records(0, 2 * COUNT)
    held = x["spend"].row_lengths().numpy() > 0
    real = stats.spearmanr(SHOP.age, SHOP.spend, nan_policy="omit")[0]
    assert stats.spearmanr(x["age"][held], x["spend"].flat_values)[0] == pytest.approx(
        real, abs=0.02
    )
    assert held[y == b"aaa"].mean() == pytest.approx(0.6, abs=0.04)
    ages = pd.Series(x["age"]).groupby(x["tier"]).mean()
    assert sorted(ages) == pytest.approx(sorted(SHOP.groupby("tier").age.mean()), abs=1)
    assert len(set(zip(x["country"], x["currency"]))) == 4
    assert len(set(x["order_id"])) == 2 * COUNT


def test_compare_matches_stand_ins_and_tells_a_good_mock_from_a_bad_one(mock):
    good = compare(SHOP, mock, label="buys")
    assert list(good.fields) == list(SHOP) and max(good.fields.values()) < 0.04
    assert good.correlation_error < 0.03
    assert good.real_score > 0.8 and good.mock_score == pytest.approx(good.real_score, abs=0.03)
    assert "trained on the mock" in str(good) and "<table" in good._repr_html_()
    assert len(tfsynth.plot(good).axes) == 3

    shuffled = SHOP.apply(lambda column: rng.permutation(column.to_numpy())).assign(
        age=lambda f: f.age + 5
    )
    bad = compare(SHOP, shuffled, label="buys")
    assert bad.fields["age"] == pytest.approx(stats.ks_2samp(SHOP.age, shuffled.age).statistic)
    assert bad.correlation_error > 0.15 and bad.mock_score < bad.real_score - 0.1
    expected = stats.spearmanr(SHOP.age, SHOP.order_id.rename("n"))[0]
    numbers = pd.DataFrame({"age": SHOP.age, "n": SHOP.order_id})
    assert compare(numbers, numbers).correlations.tolist() == [pytest.approx([expected] * 2)]


def test_compare_names_what_it_cannot_do():
    with pytest.raises(ValueError, match="no field 'age'"):
        compare(SHOP, SHOP.drop(columns="age"))
    with pytest.raises(ValueError, match="'spend' has no classes"):
        compare(SHOP, SHOP, label="spend")


def test_a_model_learns_from_the_mock_of_arrays_what_it_does_from_the_real_ones():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    mock = Like((x[::2].astype("float32"), y[::2]), size=2048)

    def score(*training):
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(*training)
        return roc_auc_score(y[1::2], model.decision_function(x[1::2]))

    assert score(*mock.records(0, 2048)) > score(x[::2], y[::2]) - 0.03
    layers = [keras.Input([30]), keras.layers.Normalization(mean=x.mean(0), variance=x.var(0))]
    model = keras.Sequential([*layers, keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    tfsynth.fit(model, mock, verbose=0)
    assert roc_auc_score(y[1::2], model(x[1::2])) > 0.95


def test_independent_columns_get_no_correlations_and_a_learnable_label_no_cases():
    noise = {name: rng.normal(size=COUNT) for name in "abcde"}
    assert "correlations" not in infer_schema(noise).to_json()
    schema = infer_schema(noise | {"y": noise["a"] > 0}, label="y")
    assert tfsynth.FromSchema(schema, label="y", learnable=True).baseline.chance < 0.55


def test_a_field_that_determines_the_label_does_so_for_a_small_class_too():
    breed = np.repeat([1, 2, 3, 4, 5], [100, 100, 100, 100, 5])
    cases = infer_schema({"breed": breed, "y": breed // 2}, label="y")["breed"].cases
    assert [np.flatnonzero(case["weights"]).tolist() for case in cases] == [[0], [1, 2], [3, 4]]


@pytest.mark.parametrize(
    "kind", ["arrays", "frame", "source", "dataset", "sequence", "csv", "parquet", "tfrecord"]
)
def test_sorted_data_is_sampled_from_end_to_end(kind):
    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 2000

        def __getitem__(self, index):
            return {name: column[10 * index : 10 * index + 10] for name, column in data.items()}

    data = {"t": np.arange(20_000.0), "y": np.repeat([0, 1], [15_000, 5000])}
    pd.DataFrame(data).to_csv("csv.csv", index=False)
    pd.DataFrame(data).to_parquet("parquet.parquet", row_group_size=20)
    made = {
        "arrays": dict,
        "frame": pd.DataFrame,
        "source": tfsynth.Arrays,
        "dataset": lambda data: tfsynth.Arrays(data).dataset(),
        "sequence": lambda _: Batches(),
    }
    made["tfrecord"] = lambda data: tfsynth.write(data, "a.tfrecord", manifest=False)
    schema = infer_schema(made[kind](data) if kind in made else f"{kind}.{kind}", records=200)
    assert schema["y"].weights == pytest.approx((0.75, 0.25), abs=0.03)
    assert schema["t"].low < 200 and schema["t"].high > 19_800


def test_label_and_keep_take_the_name_that_a_field_has_in_its_file():
    tfsynth.write(tfsynth.Arrays(SHOP[["age", "buys"]], label="buys"), "a.tfrecord")
    schema = infer_schema("a.tfrecord", label="buys", keep="buys")
    assert (schema["age"].given, schema["buys"].choices) == ("buys", ("no", "yes"))


def test_a_rare_class_gets_a_larger_sample():
    y = np.arange(60_000) % 1000 == 7
    case = infer_schema({"x": rng.normal(size=60_000) + 9 * y, "y": y}, label="y")["x"].cases[1]
    assert np.median(case["quantiles"]) == pytest.approx(9, abs=0.5)


def test_a_written_mock_keeps_units_and_has_stand_ins_for_class_names():
    times = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=50, freq="h", unit="s")})
    tfsynth.write(times, "real.tfrecord")
    tfsynth.write(Like("real.tfrecord", size=10), "mock.tfrecord")
    assert tfsynth.Records("mock.tfrecord").info.units == {"at": "datetime64[s]"}
    pets = tfsynth.Sample({"size": [1.0, 2, 3], "pet": ["cat", "mouse", "mouse"]}, label="pet")
    assert Like(pets).class_names == ["aaa", "aaaaa"]
    assert Like(pets, keep="y").class_names == ["cat", "mouse"]
