//! Finds the claims in whatever JSON carries them: a list, a report, an export or a file of marks.

use raconteur_core::model::Claim;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

const VERSION: u64 = 1;

/// Claims for `raconteur verify`. The bare list will do too.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is only described, since errors must say which claim is wrong")]
pub struct ClaimList {
    /// 1.
    schema_version: Option<u32>,
    claims: Vec<Claim>,
}

/// Each claim comes with the name of the mark that carries it. The error says what is wrong.
pub fn claims_in(text: &str) -> Result<Vec<(Option<String>, Claim)>, String> {
    let mut found = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter::<Json>() {
        gather(&document.map_err(|error| format!("it is not JSON ({error})"))?, &mut found)?;
    }
    if found.is_empty() {
        return Err("it holds no claims".into());
    }
    Ok(found)
}

fn gather(document: &Json, found: &mut Vec<(Option<String>, Claim)>) -> Result<(), String> {
    if ["schema_version", "version"].iter().any(|key| document[key].as_u64() > Some(VERSION)) {
        return Err("a newer raconteur wrote it".into());
    }
    let mut add = |mark: &Json, claim: &Json| {
        let claim = Claim::deserialize(claim).map_err(|why| format!("claim {}: {why}", found.len() + 1))?;
        found.push((mark.as_str().map(str::to_owned), claim));
        Ok::<(), String>(())
    };
    if document.get("expr").is_some() {
        return add(&Json::Null, document);
    }
    for list in [document, &document["claims"], &document["report"]["claims"]] {
        list.as_array().into_iter().flatten().try_for_each(|claim| add(&claim["mark"], claim))?;
    }
    let marks = document["marks"].as_array().into_iter().flatten();
    marks.filter(|mark| !mark["claim"].is_null()).try_for_each(|mark| add(&mark["name"], &mark["claim"]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use raconteur_core::model::Tick;

    #[test]
    fn a_claim_is_found_in_each_kind_of_document() {
        for shape in
            ["C", "[C]", r#"{"claims": [C]}"#, r#"{"report": {"claims": [C]}, "marks": [{"name": "a"}]}"#]
        {
            let text = shape.replace('C', r#"{"tick": 7, "expr": "n", "value": 3}"#);
            assert_eq!(claims_in(&text), Ok(vec![(None, Claim::new(Tick(7), "n", "3"))]), "{shape}");
        }
    }

    #[test]
    fn what_is_wrong_is_named() {
        for (text, why) in [
            ("", "no claims"),
            ("{}", "no claims"),
            ("[{", "not JSON"),
            (
                r#"[{"tick": 1, "expr": "n", "value": 1}, {"tick": 1, "expr": "n"}]"#,
                "claim 2: missing field `value`",
            ),
            (r#"{"schema_version": 2, "claims": []}"#, "newer"),
        ] {
            assert!(claims_in(text).unwrap_err().contains(why), "{text}");
        }
    }
}
