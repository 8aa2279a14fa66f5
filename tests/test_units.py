"""How units are read, and the offsets of degC and degF."""

import numpy as np
import pandas as pd
import pytest
from saved_files import edit_manifest

import srlang
from srlang import SrlangError
from srlang.language.unit_parsing import parse_units

GAS_UNITS = "units p: Pa, n: mol, T: degC, V: m^3\nconstant R: J/(mol*K)"
COOLING_UNITS = "units T: degC, Ta: degC, T0: degC, t: s\nconstant k: 1/s"


def make_gas_table():
    random = np.random.default_rng(0)
    n, volume = random.uniform(1, 3, (2, 60))
    table = pd.DataFrame({"n": n, "T": random.uniform(-20, 90, 60), "V": volume})
    return table.assign(p=8.314 * n * (table["T"] + 273.15) / volume)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("J/(kg K); J kg-1 K-1; J/kg/K; J/(kg·°C); J.kg-1.K-1; J kg⁻¹ K⁻¹", "m^2/(s^2*K)"),
        ("Pas; mPas; Pa s; mPa.s; Pa·s; cP; Ns/m2; N s / m^2", "kg/(m*s)"),
        ("deg C; °C; ° C; ºC; ℃; oC; degrees Celsius; celsius; degC", "degC"),
        ("°F; deg F; degF", "degF"),
        ("delta_degC; K; °K; mK; deg K", "K"),
        ("degC/min; K/s", "K/s"),
        ("mol%; mol %; wt%; wt.%; % w/w; %RH; pH; ppt; ppb; ppm; pct; dBm; -; %; 1; deg", "1"),
        ("ms; hrs; mins; days; seconds", "s"),
        ("m s-1; kms-1; cms⁻¹; Js-1/N; m/s; m.s-1; km/h; meters/second; m/ms", "m/s"),
        ("mg mL-1; kg m-3; kg/m3; lbs/ft^3; kg/m ^ 3; kg/m**3", "kg/m^3"),
        ("[pH]/[AU]", "[pH]/[AU]"),
        ("C", "s*A"),
    ],
)
def test_spellings(spellings, expected):
    for text in spellings.split("; "):
        assert str(parse_units(text)) == expected, text


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("J/kg K", "J/(kg*K)", "J*K/kg"),
        ("kJ/mol·K", "kJ/(mol*K)", "kJ*K/mol"),
        ("W/m°C", "W/(m*degC)", "W*degC/m"),
        ("W/m2K", "W/(m^2*K)", "W*K/m^2"),
        ("(J/kg*K)^2", "(J/(kg*K))^2", "(J*K/kg)^2"),
        ("ms-1", "m*s^-1", "millisecond^-1"),
        ("ms⁻²", "m*s⁻²", "millisecond⁻²"),
        ("eVs", "eV*s", "eV"),
        ("kg/ms", "kg/(m*s)", "kg/millisecond"),
        ("kg/ms2", "kg/(m*s^2)", "kg/millisecond^2"),
        ("ma-1", "m*a^-1", "Ma^-1"),
        ("a.u.", "astronomical_unit", "1"),
        ("W/mK", "W/(m*K)", "W/millikelvin"),
        ("AU", "astronomical_unit", "1"),
    ],
)
def test_an_ambiguous_spelling_is_refused_with_both_readings(text, first, second):
    with pytest.raises(SrlangError) as error:
        parse_units(text)
    assert f"could mean {first} or {second}." in str(error.value)
    assert parse_units(first) != parse_units(second)


@pytest.mark.parametrize("text", ["nd", "cfm", "pu"])
def test_an_abbreviation_is_not_read_as_a_prefixed_unit(text):
    with pytest.raises(SrlangError, match="Unknown unit"):
        parse_units(text)


def test_the_offered_line_has_no_ambiguous_unit():
    table = make_gas_table().set_axis(["c (J/kg K)", "T (C)", "V (L)", "p (Pa)"], axis=1)
    notes = " ".join(srlang.fit(table, evaluations=50, workers=1).notes)
    assert notes.count(": ?") == 2 and "J/(kg*K) or J*K/kg" in notes and "degC or coulomb" in notes


@pytest.mark.parametrize(
    ("formula", "units", "status"),
    [
        ("R*n*(T + 273.15)/V", GAS_UNITS, "proved"),
        ("R*n*T/V", GAS_UNITS, "violated"),
        ("R*n*(T - 273.15)/V", GAS_UNITS, "violated"),
        ("R*n*(T + 459.67)/V", GAS_UNITS, "violated"),
        ("R*n*T/V", GAS_UNITS.replace("degC", "delta_degC"), "proved"),
        ("Ta + (T0 - Ta)*exp(-k*t)", COOLING_UNITS, "proved"),
        ("(Ta + T0)/2", COOLING_UNITS, "proved"),
        ("(T0 + 273.15)*exp(-k*t) - 273.15", COOLING_UNITS, "proved"),
        ("T0*exp(-k*t)", COOLING_UNITS, "violated"),
        ("T0 - Ta", COOLING_UNITS, "violated"),
        ("T0 + Ta", COOLING_UNITS, "violated"),
    ],
)
def test_offsets_in_verdicts(formula, units, status):
    assert [verdict.status for verdict in srlang.check(formula, units)] == [status]


@pytest.mark.parametrize(
    ("target", "extra"),
    [("p", ""), ("T", ""), ("p", "form n*g(T, V)"), ("p", "let u = T + 273.15")],
)
def test_the_ideal_gas_law_in_celsius(target, extra):
    table = make_gas_table()
    search = srlang.fit(
        table, target, constraints=f"{GAS_UNITS}\n{extra}", evaluations=300, workers=1
    )
    assert "273.15" in search.best.formula
    assert search.best.predict(table) == pytest.approx(table[target].to_numpy(), rel=1e-7)
    assert [verdict.status for verdict in search.best.verdicts] == ["proved"]
    assert "T in degree_Celsius (offset 273.15)" in " ".join(search.notes)


def test_a_form_that_lacks_the_offset_is_refused():
    with pytest.raises(SrlangError, match=r"write \(T \+ 273.15\)"):
        srlang.fit(make_gas_table(), constraints=f"{GAS_UNITS}\nform T*g(n, V)", evaluations=50)


def test_a_start_formula_may_use_temperature_differences():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        random.uniform([0, 50, 0], [30, 90, 9], (50, 3)), columns=["Ta", "T0", "t"]
    )
    table["T"] = table.Ta + (table.T0 - table.Ta) * np.exp(-0.3 * table.t)
    options = {"start": "Ta + (T0 - Ta)*exp(-k*t)", "evaluations": 100, "workers": 1}
    best = srlang.fit(table, constraints=COOLING_UNITS, **options).best
    assert best.predict(table) == pytest.approx(table["T"].to_numpy(), rel=1e-7)
    assert "273.15" not in best.formula


def test_units_in_format_2_keep_their_meaning(tmp_path):
    current = "units p: Pa, n: mol, T: delta_degC, V: m^3  # é\nconstant R: kg*m^2/(s^2*K*mol)"
    saved = "units p: Pas, n: mol, T: degC, V: m^3  # é\nconstant R: J/mol K^-1"
    search = srlang.fit(make_gas_table(), constraints=current, evaluations=50, workers=1)
    search.save(path := tmp_path / "gas.srlang", cache=False)

    def downgrade(manifest):
        manifest["version"], manifest["constraints"][0]["text"] = 2, saved

    path.write_bytes(edit_manifest(path.read_bytes(), downgrade))
    best = srlang.load(path).best
    assert best.formula == search.best.formula
    assert best.problem.constraints.passages[0].text == current.replace("Pa", "kg/(m*s^2)")


COOLING = "units T: K, t: s\nconstant A: K\nconstant k: 1/s\n"


@pytest.mark.parametrize("claim", ["limit f -> 20 as t -> inf", "20 = f where t = 1000"])
def test_a_stated_value_has_the_units_of_the_target(claim):
    for offset, status in (20, "proved"), (21, "violated"):
        verdicts = srlang.check(f"{offset} + 60*exp(-0.2*t)", COOLING + claim)
        assert verdicts[0].status == status


@pytest.mark.parametrize("start", ["60*(exp(-0.2*t) + 0.3)", "20 + 60*exp(-0.2*t)"])
def test_a_stated_limit_is_written_out(start):
    t = np.linspace(0, 20, 40)
    table = {
        "t": t,
        "T": 20 + 60.6 * np.exp(-0.2 * t) + np.random.default_rng(0).normal(0, 0.4, 40),
    }
    options = {"constraints": COOLING + "limit f -> 20 as t -> inf", "progress": False}
    best = srlang.fit(table, start=start, evaluations=10, **options).best
    formula = repr(best).removeprefix("Model(T = ").split(",")[0]
    assert sorted(formula.split(" + ")) == ["20", "60.73*exp(-0.2012*t)"] and best.feasible
