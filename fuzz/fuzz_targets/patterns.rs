//! The input is a line with a pattern, and then a text. `glob` must agree with a reference matcher.

#![no_main]

/// A dynamic programming implementation of `*` patterns.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    let text: Vec<_> = text.chars().collect();
    // `prefix_matches[n]` is whether the pattern so far matches the first `n` characters of `text`.
    let mut prefix_matches = Vec::from_iter((0..=text.len()).map(|length| length == 0));
    for symbol in pattern.chars() {
        let previous_row = prefix_matches.clone();
        prefix_matches[0] &= symbol == '*';
        for (index, character) in text.iter().enumerate() {
            prefix_matches[index + 1] = if symbol == '*' {
                previous_row[index + 1] || prefix_matches[index]
            } else {
                previous_row[index] && symbol == *character
            };
        }
    }
    prefix_matches[text.len()]
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    if let Some((pattern, text)) = input.split_once('\n') {
        assert_eq!(
            postern_json::glob(pattern, text),
            matches_pattern(pattern, text)
        );
    }
});
