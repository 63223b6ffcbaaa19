//! Writing users' text to CSV.

/// `text`, such that a spreadsheet does not take it for a formula.
pub fn as_text(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula && !is_number { format!("'{text}") } else { text.to_owned() }
}
