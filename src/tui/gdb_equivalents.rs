//! The gdb command behind each request, for those who are learning gdb.

use raconteur_session::Operation;

use super::jobs::UiRequest;

/// What someone would type into gdb, on rr or on `raconteur serve`, to do the same.
pub fn in_gdb(request: &UiRequest) -> Option<String> {
    match request {
        UiRequest::Move(name) => spelled(name, "", false),
        UiRequest::Seek(tick) | UiRequest::Scrub(tick, _) => spelled("seek", &tick.to_string(), false),
        UiRequest::Call(name, arguments) => {
            let first = arguments.as_object()?.values().next()?;
            let first = first.as_str().map_or_else(|| first.to_string(), str::to_owned);
            let first = if first.starts_with('/') { first.rsplit('/').next()? } else { &first };
            spelled(name, first, arguments["reverse"] == true)
        }
        UiRequest::Operation(line) => {
            let (name, rest) = line.split_once(' ').unwrap_or((line, ""));
            let operand = rest.replace("--reverse", "");
            spelled(Operation::find(name)?.name(), operand.trim(), operand != rest)
        }
        _ => None,
    }
}

fn spelled(operation: &str, operand: &str, reverse: bool) -> Option<String> {
    let command = match operation {
        "cont" => "continue".into(),
        "rcont" => "reverse-continue".into(),
        "rnext" | "rstep" | "rfinish" | "rstepi" => format!("reverse-{}", &operation[1..]),
        "next" | "step" | "finish" | "stepi" | "break" | "delete" | "frame" | "thread" => operation.into(),
        "locals" | "threads" | "registers" | "breakpoints" => format!("info {operation}"),
        "where" => "backtrace".into(),
        "eval" => "print".into(),
        "watch" => "watch -l".into(),
        "seek" if operand.parse::<u64>().is_ok() => "monitor seek".into(),
        "find_last_write" => return Some(format!("watch -l {operand}, then reverse-continue")),
        "origin" => return Some(format!("watch -l {operand}, then reverse-continue, again for each copy")),
        "calls" => return Some(format!("break {operand}, then continue, again for each call")),
        "run_until" if reverse => return Some(format!("tbreak {operand}, then reverse-continue")),
        "run_until" => return Some(format!("tbreak {operand}, then continue")),
        "history" => return Some(format!("watch -l {operand}, then continue, again for each write")),
        "log" => {
            return Some(format!("dprintf {}, with a format, then run again", operand.split(' ').next()?));
        }
        "mark" => return Some("checkpoint (in rr)".into()),
        _ => return None,
    };
    Some(if operand.is_empty() { command } else { format!("{command} {operand}") })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn actions_have_their_gdb_spelling() {
        let run_back = UiRequest::Call("run_until", json!({"loc": "/src/a.c:7", "reverse": true}));
        assert_eq!(in_gdb(&run_back).unwrap(), "tbreak a.c:7, then reverse-continue");
        assert_eq!(in_gdb(&UiRequest::Move("rstepi")).unwrap(), "reverse-stepi");
        assert_eq!(in_gdb(&UiRequest::Operation("p a + b".into())).unwrap(), "print a + b");
        assert_eq!(in_gdb(&UiRequest::Move("back")), None);
    }
}
