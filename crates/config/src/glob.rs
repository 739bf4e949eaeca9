//! The patterns of rules and tool settings.

/// Whether `pattern` covers all of `text`. `*` is the only wildcard, and matches anything.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail)) else {
        return false;
    };
    // The leftmost match of each piece leaves the most for the next, so nothing is tried twice.
    let mut pieces = middle.split('*').filter(|piece| !piece.is_empty());
    pieces.try_fold(between, |text, piece| Some(text.split_once(piece)?.1)).is_some()
}
