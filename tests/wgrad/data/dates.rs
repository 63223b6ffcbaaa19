//! Columns of dates and times.

use super::tables::table;
use super::*;

const MONTHS: [&str; 3] = ["January", "February", "March"];

/// Sixty times in 2011, as `spell` writes their month, day and hour.
fn load_dates(spell: impl Fn(usize, usize, usize) -> String) -> wgrad::Result<Loaded> {
    let row = |n| format!("\"{}\",{n}.5", spell(n % 3 + 1, n % 28 + 1, n % 11 + 13));
    load_text(table("when,y", 60, row), LoadOptions::default())
}

#[test]
fn dates_are_their_seconds_however_they_are_written() {
    let start_of = |month: usize| 1_293_840_000 + 86_400 * [0, 31, 59][month - 1];
    let days = load_dates(|m, d, _| (start_of(m) + 86_400 * (d - 1)).to_string()).unwrap();
    let day_spellings: [fn(usize, usize) -> String; 16] = [
        |m, d| format!("2011-{m:02}-{d:02}"),
        |m, d| format!("2011-{m}-{d}"),
        |m, d| format!("2011/{m:02}/{d:02}"),
        |m, d| format!("{d:02}/{m:02}/2011"),
        |m, d| format!("{m}/{d}/2011"),
        |m, d| format!("{m}/{d}/11"),
        |m, d| format!("{d}.{m}.2011"),
        |m, d| format!("{d:02}.{m:02}.11"),
        |m, d| format!("{m:02}-{d:02}-2011"),
        |m, d| format!("{d} {} 2011", MONTHS[m - 1]),
        |m, d| format!("2011年{m}月{d}日"),
        |m, d| format!("{d}/{}/2011", &MONTHS[m - 1][..3]),
        |m, d| format!("{d} {} 11", &MONTHS[m - 1][..3]),
        |m, d| format!("{d}-{}-11", &MONTHS[m - 1][..3]),
        |m, d| format!("{d:02}{}2011", MONTHS[m - 1][..3].to_uppercase()),
        |m, d| format!("{} {d}, 2011", &MONTHS[m - 1][..3]),
    ];
    for spell in day_spellings {
        let data = load_dates(|m, d, _| spell(m, d)).unwrap();
        assert!(contents(&data) == contents(&days), "{}", spell(3, 14));
    }
    let hours =
        |m, d: usize, h: usize| (start_of(m) + 86_400 * (d - 1) + 3600 * h + 1800).to_string();
    let hours = load_dates(hours).unwrap();
    let time_spellings: [fn(usize, usize, usize) -> String; 10] = [
        |m, d, h| format!("{d:02}/{}/2011:{:02}:30:00 -0100", &MONTHS[m - 1][..3], h - 1),
        |m, d, h| format!("2011-{m:02}-{d:02}T{h}:30:00Z"),
        |m, d, h| format!("2011-{m:02}-{d:02} {h}:30:00.000"),
        |m, d, h| format!("2011-{m:02}-{d:02}T{:02}:30:00-{m:02}:00", h - m),
        |m, d, h| format!("2011-{m:02}-{d:02} {:02}:30:00 -0500", h - 5),
        |m, d, h| format!("2011-{m:02}-{d:02} {h}:30:00 UTC"),
        |m, d, h| format!("{m}/{d}/2011 {h}:30"),
        |m, d, h| format!("{m}/{d}/2011 {}:30:00 PM", h - 12),
        |m, d, h| format!("{d}.{m}.2011, {h}:30:00"),
        |m, d, h| format!("Mon, {d} {} 2011 {h}:30:00 GMT", &MONTHS[m - 1][..3]),
    ];
    for spell in time_spellings {
        let data = load_dates(spell).unwrap();
        assert!(contents(&data) == contents(&hours), "{}", spell(3, 14, 15));
    }
    let clock = load_dates(|_, d, h| format!("{h}:{d:02}")).unwrap();
    let seconds = load_dates(|_, d, h| (3600 * h + 60 * d).to_string()).unwrap();
    assert!(contents(&clock) == contents(&seconds));
    assert_eq!(clock.preparation.feature_names(), ["when in seconds since midnight"]);
}

#[test]
fn a_date_that_could_be_another_or_is_none_is_an_error() {
    let swappable = load_dates(|m, d, _| format!("{:02}/{m:02}/2011", d % 12 + 1));
    assert_refused(
        swappable,
        &["line 2", "\"02/01/2011\"", "\"when\"", "day first", "month first"],
    );
    assert_refused(load_dates(|m, d, _| format!("21-{m:02}-{d:02}")), &["year first"]);
    let stray = |odd: &'static str| {
        load_dates(move |m, d, _| if d == 20 { odd.into() } else { format!("{d}/{m}/2011") })
    };
    for odd in ["unknown", "30/2/2011", "1/20/2011"] {
        assert_refused(stray(odd), &["line 21", odd, "not a date"]);
    }
    assert_refused(stray("7"), &["\"when\"", "number 7"]);
    assert_eq!(stray("NA").unwrap().preparation.columns()[0].1, "dates, day first");

    let text = table("x,y", 300, |n| format!("{n},2011-{:02}-{:02}", n % 3 + 1, n % 10 + 1));
    assert_refused(load_text(&text, LoadOptions::default()), &["target", "dates"]);
    let kept = load_text(&text, LoadOptions::default().target("x").categorical("y")).unwrap();
    assert_eq!(kept.preparation.input_shape(), [30]);
    let versions = load_dates(|m, d, _| format!("{m}.{}.{m}", d % 2 + 1)).unwrap();
    assert_eq!(versions.preparation.columns()[0].1, "6 categories");
}

#[test]
fn new_dates_have_the_order_that_training_showed() {
    let data = load_dates(|m, d, _| format!("{d}/{m}/2011")).unwrap();
    assert_eq!(data.preparation.columns(), [("when".into(), "dates, day first".into())]);
    let inputs = |text| prepare_text(&data, text).map(|x| bits(&x));
    assert_eq!(inputs("when\n1/2/2011\n").unwrap(), inputs("when\n2011-02-01 00:00\n").unwrap());
    assert_refused(inputs("when\n1/13/2011\n"), &["line 2", "day first"]);
    let notes = notes_on(&data, "when\n1/2/1911\n");
    assert_mentions(notes, &["\"when\"", "far outside", "2011-01-0", "1/2/1911"]);

    let iso = load_dates(|m, d, _| format!("2011-{m:02}-{d:02}")).unwrap();
    assert_refused(prepare_text(&iso, "when\n1/2/2011\n"), &["day first", "month first"]);
}

#[test]
fn texts_that_only_resemble_dates_are_categories() {
    let columns = [
        ["2009-10", "2010-11", "2011-12", "2012-13"],
        ["1.2.10", "1.3.11", "2.1.12", "1.0.0"],
        ["10-10-10", "5-10-10", "12-12-17", "20-20-20"],
        ["1:1", "1:2", "4:3", "16:9"],
        ["1/1000", "1/2000", "1/4000", "1/8000"],
        ["6:00", "12:00", "18:00", "24:00"],
    ];
    for texts in columns {
        let text = table("code,y", 80, |n| format!("{},{n}.5", texts[n % 4]));
        let data = load_text(text, LoadOptions::default()).unwrap();
        assert_eq!(data.preparation.columns()[0].1, "4 categories", "{texts:?}");
    }
}

#[test]
fn few_dates_each_have_an_input_besides_their_number() {
    let text = table("at,y", 80, |n| format!("{},{n}.5", ["6:00", "18:00", "NA"][n % 3]));
    let data = load_text(text, LoadOptions::default()).unwrap();
    let names = [
        "at in seconds since midnight",
        "at nearest 06:00:00",
        "at nearest 18:00:00",
        "at is missing",
    ];
    assert_eq!(data.preparation.feature_names(), names);
    let new = prepare_text(&data, "at\n6:00 PM\n7:00\nNA\n").unwrap();
    assert_eq!(values(&new.narrow(1, 1, 3)), [0., 1., 0., 1., 0., 0., 0., 0., 1.]);
    // As an exported model takes them.
    let raw = Tensor::from_slice(&[64_800f32, 0., 1., 0., 25_200., 1., 0., 0.], [2, 4], &cpu());
    assert_close(&data.preparation.standardize(&raw), &values(&new.narrow(0, 0, 2)), 1e-5);
}

#[test]
fn a_fault_in_a_held_out_table_names_that_file() {
    let part = |odd: &str| {
        let day = |n| if n == 7 { odd.into() } else { format!("2011-01-{:02}", n + 1) };
        table("day,y", 28, |n| format!("{},{n}.5", day(n)))
    };
    let load = |train: &str, test: &str| {
        let files = folder(&[("train.csv", part(train)), ("test.csv", part(test))]);
        datasets::load(files.path(), LoadOptions::default(), &cpu())
    };
    assert_refused(load("2011-02-01", "soon"), &["line 9 of test.csv", "\"soon\""]);
    assert_refused(load("soon", "2011-02-01"), &["train.csv: line 9:", "\"soon\""]);
}
