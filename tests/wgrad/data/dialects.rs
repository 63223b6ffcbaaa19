//! The ways in which people and spreadsheets write the same table.

use super::*;

/// Thirty birds: a text column, two of numbers, of which one has gaps, and a class.
pub fn birds() -> String {
    let row = |at: usize| {
        let island = ["Biscoe", "Dream Isle", "Torgé"][at % 3];
        let bill = if at % 7 == 4 { "NA".into() } else { format!("{}.5", 30 + at) };
        format!("{island},{bill},{},{}\n", 3001 + 25 * at, ["Adelie", "Gentoo"][at % 2])
    };
    format!("island,bill_length,mass,species\n{}", (0..30).map(row).collect::<String>())
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn variants() -> Vec<(&'static str, String)> {
    let clean = birds();
    let (header, body) = clean.split_once('\n').unwrap();
    let german = clean.replace(',', ";").replace('.', ",");
    let quoted = each_line(&clean, |line| format!("\"{}\"", line.replace(',', "\",\"")));
    let grouped = |mark: &str| {
        each_line(&quoted, |line| {
            let mut cells: Vec<_> = line.split(',').map(str::to_owned).collect();
            if cells[2].starts_with("\"3") {
                cells[2].insert_str(2, mark);
            }
            cells.join(";")
        })
    };
    vec![
        ("semicolons", clean.replace(',', ";")),
        ("tabs", clean.replace(',', "\t")),
        ("bars", clean.replace(',', "|")),
        ("spaces", each_line(&quoted, |line| format!(" {} ", line.replace(',', "  ")))),
        ("decimal commas", german.clone()),
        ("decimal commas, no header", german.split_once('\n').unwrap().1.into()),
        ("quoted decimal commas", quoted.replace('.', ",")),
        ("thousands commas", grouped(",")),
        ("thousands points", grouped(".").replace(".5\"", ",5\"")),
        ("thousands spaces", grouped("\u{a0}")),
        ("BOM", format!("\u{feff}{quoted}")),
        ("CRLF", quoted.replace('\n', "\r\n")),
        ("CR", clean.replace('\n', "\r")),
        ("no last line end", clean.trim_end().into()),
        ("empty rows", clean.replace('\n', "\n\n \n")),
        ("bare separators", format!(",,,\n{}", clean.replace("Gentoo\n", "Gentoo\n,,,\n"))),
        ("title", format!("Birds of the south\n\n{clean}")),
        ("title with a comma", format!("Birds, 2007\n{clean}")),
        ("padded title", format!("Birds;;;\n;;;\n{german}")),
        ("title, no header", format!("Birds\n{body}")),
        ("comments", format!("# From: a, b, c, d\nsep=,\n{clean}")),
        ("header as a comment", format!("# Birds\n# {clean}")),
        ("no header", body.into()),
        ("header spelling", format!("ISLAND , Bill Length,Mass,species \n{body}")),
        ("stray spaces", quoted.replace(',', ", ")),
        ("final separators", each_line(&clean, |line| format!("{line},"))),
        ("final separators below the header", format!("{header}\n{}", body.replace('\n', ",\n"))),
        ("row numbers", format!(",{header}\n{}", each_line(body, |line| format!("7,{line}")))),
        ("padding", clean.replace("Biscoe", "Biscoe\0\0")),
        ("other gaps", clean.replace("NA", "")),
        ("split accents", clean.replacen('é', "e\u{301}", 3)),
        ("wide digits", clean.replace("31.5", "３１．５")),
    ]
}

#[test]
fn every_way_of_writing_a_table_gives_the_same_data() {
    let clean = load_text(birds(), LoadOptions::default()).unwrap();
    assert_eq!((sizes(&clean), clean.preparation.input_shape()), ([22, 2, 6], vec![6]));
    let new = bits(&prepare_text(&clean, &birds()).unwrap());
    for (name, text) in variants() {
        let data =
            load_text(&text, LoadOptions::default()).unwrap_or_else(|e| panic!("{name}: {e}"));
        assert!(contents(&data) == contents(&clean), "{name}");
        assert_eq!(data.preparation.classes(), clean.preparation.classes(), "{name}");
        let inputs = prepare_text(&clean, &text).unwrap_or_else(|e| panic!("{name}: {e}"));
        // In new input they are rows, so that predictions stay in line.
        assert!(bits(&inputs) == new || name == "bare separators", "{name}");
    }
    let packed = load_text(gzip(birds().as_bytes()), LoadOptions::default()).unwrap();
    assert_eq!(packed.preparation, clean.preparation);
}

#[test]
fn a_broken_table_is_refused_at_its_line_whatever_ends_the_lines() {
    let cases: [(&str, &str, &[&str]); 6] = [
        ("32.5", "about 32", &["line 5", "\"bill_length\"", "\"about 32\""]),
        ("32.5", "inf", &["line 5", "\"inf\""]),
        ("32.5,", "", &["line 5", "3 cells", "4 columns"]),
        ("32.5", "32,5", &["line 5", "5 cells"]),
        ("32.5", "\"32,5\"", &["line 5", "decimal comma", "line 3"]),
        ("3051,", "3051,\"", &["line 5", "quote", "not closed"]),
    ];
    for end in ["\n", "\r\n", "\r"] {
        for (old, new, words) in cases {
            let text = format!("\n{}", birds().replace(old, new)).replace('\n', end);
            assert_refused(load_text(text, LoadOptions::default()), words);
        }
    }
    let refused =
        |text: &[u8], words: &[&str]| assert_refused(load_text(text, Default::default()), words);
    refused(birds().replace("mass", "island").as_bytes(), &["2 columns named \"island\""]);
    refused(b"a,b\n1,2\n\xe9,3\n", &["line 3", "UTF-8"]);
    refused(b"a,b\n\"1,234\",1\n2,0\n3,1\n4,0\n", &["line 2", "\"1,234\"", "thousands"]);
    refused(b"a;b\n1.234;1\n2;0\n3;1\n4;0\n", &["line 2", "\"1.234\"", "thousands"]);
    refused(b"1,2\n1,2,3\n4,5,6\n7,8,9\n", &["line 1", "2 cells"]);
    refused(b"a,b\n1,2,3\n4,5,6\n7,8,9\n", &["line 1", "2 cells"]);
    refused(b" \n", &["empty"]);
    refused(b",,\n", &["no rows"]);
    refused(b"a,b\n", &["no rows"]);
}

#[test]
fn the_cells_of_the_first_row_or_an_option_tell_a_header() {
    let rows = |first: &str, row: &str, options| {
        let body: String = (0..10).map(|at| format!("{row},{}\n", ["a", "b"][at % 2])).collect();
        sizes(&load_text(format!("{first}\n{body}"), options).unwrap()).iter().sum::<usize>()
    };
    let plain = LoadOptions::default;
    assert_eq!(rows("colour,class", "red", plain()), 10);
    assert_eq!(rows("blue,a", "red", plain()), 11);
    assert_eq!(rows("blue,c", "red", plain().header(false)), 11);
    assert_eq!(rows("NA,NA,a", "1,2", plain()), 11);
    assert_eq!(rows("id,2019,2020,class", "7,8,9", plain()), 10);
    assert_eq!(rows("0,1,2,3,4,class", "7,7,7,7,7", plain()), 10);
    assert_eq!(rows("400,410,class", "7,7", plain().target("class")), 10);
    assert_eq!(rows("400,410,class", "7,7", plain().header(true)), 10);
}

#[test]
fn a_ledgers_negative_numbers_are_not_taken_for_names() {
    for (before, after) in [("(", ")"), ("", "-")] {
        let row = |n: usize| format!("{n}.5,a\n{before}{n}.25{after},b\n");
        let text = format!("balance,kind\n{}", (0..30).map(row).collect::<String>());
        let loaded = load_text(text.as_bytes(), LoadOptions::default());
        assert_refused(loaded, &["line 3", "balance", "minus sign"]);
    }
}
