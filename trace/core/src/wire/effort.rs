//! How hard a model should think, which some providers take as a word and others as a budget of tokens.

/// The words that every provider with words knows, each with the budget that stands for it.
const LEVELS: [(&str, u64); 3] = [("low", 2_048), ("medium", 8_192), ("high", 16_384)];
/// The budget for the words above `high`. It leaves a quarter of the default limit for the answer itself.
const LARGEST_BUDGET: u64 = 24_000;

/// `effort` as a word of the providers' APIs. A budget becomes the lowest level that covers it.
pub fn effort_as_word(effort: &str) -> &str {
    match effort.parse::<u64>() {
        Ok(0) => "none",
        Ok(budget) => LEVELS.iter().find(|(_, covered)| budget <= *covered).map_or("high", |(word, _)| word),
        // Only Codex's settings have this word.
        Err(_) if effort == "ultra" => "max",
        Err(_) => effort,
    }
}

/// `effort` as a budget of tokens.
pub fn effort_as_budget(effort: &str) -> u64 {
    let word = if effort == "minimal" { "low" } else { effort };
    let level = LEVELS.iter().find(|(level, _)| *level == word).map(|(_, budget)| *budget);
    effort.parse().ok().or(level).unwrap_or(if word == "none" { 0 } else { LARGEST_BUDGET })
}
