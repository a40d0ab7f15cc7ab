//! Names without their template arguments.

/// `std::vector<int>::push_back` as `std::vector::push_back`.
pub fn without_template_arguments(name: &str) -> String {
    // An operator's brackets do not pair up, and those that open a Rust path hold its subject.
    if let Some((head, operator)) =
        name.rsplit_once("operator").filter(|(head, _)| head.is_empty() || head.ends_with("::"))
    {
        let symbol = operator
            .find(|letter: char| letter == '<' && !operator.starts_with('<'))
            .unwrap_or(operator.len());
        return format!("{}operator{}", without_template_arguments(head), operator[..symbol].trim_end());
    }
    if name.starts_with('<') {
        return name.to_owned();
    }
    let mut depth = 0usize;
    let outside = |&letter: &char| {
        let was_outside = depth == 0;
        match letter {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    name.chars().filter(outside).collect()
}
