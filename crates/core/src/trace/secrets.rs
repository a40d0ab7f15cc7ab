//! Finds the environment variables of a recording that look like secrets, by name or by value.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::error::Result;
use super::program_start::program_start;
use super::{StoredSnapshot, Trace};

/// What a secret's bytes are overwritten with.
pub const BLANK: u8 = b'x';
/// A name with one of these anywhere in it, as `PGPASSWORD` or `npm_config__authToken`.
const SECRET_STEMS: &str = "TOKEN|SECRET|PASSW|PASSPHRASE|PASSCODE|CREDENTIAL|(API|ACCESS|PRIVATE|AUTH)KEY\
                            |AUTHORIZATION|COOKIE|WEBHOOK|CONNECTION_?STRING|MNEMONIC|(KEY|PASS|PWD)$";
/// These count only as whole words of a name, since `KEYMAP` and `GIT_AUTHOR_NAME` are no secrets.
const SECRET_WORDS: &str =
    "KEYS?|(SSH)?PASS|PWD?|PAT|PIN|PSK|T?OTP|O?AUTH|CREDS?|JWT|BEARER|DSN|SALT|SESSION";
/// A name that ends so says where a secret is or how it is used, as `SSH_AUTH_SOCK`.
const ABOUT_A_SECRET: &str = "FILE|PATH|DIR|SOCK|SOCKET|TYPE|CLASS|DESKTOP|MODE|METHOD|ADDRESS|HOST|PORT|USER\
                              |USERNAME|NAME|SIZE|LENGTH|BITS|COUNT|LIMIT|TTL|TIMEOUT|MANAGER";

/// The first group that matches is the secret part of a value, whatever the variable is called.
const SECRET_SHAPES: [&str; 11] = [
    // The password of a URL, or a token in the place of its user (RFC 3986, 3.2.1).
    r"://[^/\s:@]*:([^/\s]+)@",
    r"://([[:alnum:]_-]{20,})@",
    // A field of a connection string, a query, a command line or JSON.
    r#"(?i)(?:password|passwd|passphrase|secret|token|(?:api|access|account|private)[_-]?key|\b(?:pwd|sig|auth))"?(?:=|": *)["']?([^\s;&,"']{4,})"#,
    // The same as an option's argument, or in YAML.
    r#"(?i)(?:--[\w-]*(?:password|passwd|secret|token|api-?key) +|(?:password|passwd|secret|token): +)["']?([^\s"'-][^\s"']{3,})"#,
    r#"(?:^|\s)(?:-u|--user)[ =]*["']?[^\s:]+:([^\s"']{4,})"#,
    r"(?i)\b(?:bearer|authorization: *(?:basic|token)) +([\w.~+/=-]{8,})",
    r"(?s)PRIVATE KEY[A-Z ]*-----(.+?)(?:-----END|$)",
    // A JSON Web Token (RFC 7519).
    r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    // Issuers begin their tokens with a mark, so that they can be found.
    r"\b((?:gh[pousr]_|github_pat_|gl[a-z]{2,4}-|xox[a-z]-|xapp-|sk-|[sr]k_(?:live|test)_|whsec_|npm_|pypi-|hf_|dckr_pat_|do[opr]_v1_|shpat_|hv[sb]\.|SG\.|ya29\.|AIza|AGE-SECRET-KEY-)[\w.-]{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(\S+)",
];

/// A variable's value, or the part of it that is secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret {
    pub name: String,
    pub value: Vec<u8>,
    /// What stands before the value in the environment, from the variable's name on.
    pub lead: Vec<u8>,
}

/// The secrets in the environment of every program of the run. Variables that are `named` count
/// whatever they look like.
pub fn find_secrets(trace: &Trace, named: &[String]) -> Result<Vec<Secret>> {
    let mut variables = BTreeSet::new();
    for stream in trace.streams().iter().filter(|stream| stream.forked_from().is_none()) {
        variables.extend(program_start(trace, stream.id)?.environment);
        if let Some(first) = trace.first_snapshot(stream.id) {
            variables_in_memory(trace, &first, named, &mut variables)?;
        }
    }
    Ok(variables.iter().flat_map(|variable| secrets_in(variable, named)).collect())
}

/// Adds what looks like a variable anywhere in a snapshot. A server that sets its title in `ps` has moved its
/// environment to the heap, and overwritten the one that the kernel shows.
fn variables_in_memory(
    trace: &Trace,
    first: &StoredSnapshot,
    named: &[String],
    variables: &mut BTreeSet<Vec<u8>>,
) -> Result<()> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(([A-Za-z_]\w+)=[^\x00-\x08]+)\x00"));
    let pages = trace.snapshot(first)?.pages;
    let mut memory = trace.memory(&pages);
    while let Some((_, bytes)) = memory.next_piece()? {
        for (_, [variable, name]) in VARIABLE.captures_iter(bytes).map(|found| found.extract()) {
            // A word in lower case is more likely a field of a request, and `=%s` a format string.
            let is_a_name = name.contains(&b'_') || !name.iter().any(u8::is_ascii_lowercase);
            let is_named = named.iter().any(|other| other.as_bytes() == name);
            if (is_a_name || is_named)
                && !variable.ends_with(b"=%s")
                && !secrets_in(variable, named).is_empty()
            {
                variables.insert(variable.to_vec());
            }
        }
    }
    Ok(())
}

fn secrets_in(variable: &[u8], named: &[String]) -> Vec<Secret> {
    static SHAPES: LazyLock<[Regex; SECRET_SHAPES.len()]> = LazyLock::new(|| SECRET_SHAPES.map(pattern));
    let Some(equals) = memchr::memchr(b'=', variable) else { return Vec::new() };
    let (name, value) = (String::from_utf8_lossy(&variable[..equals]), &variable[equals + 1..]);
    let is_named = named.iter().any(|other| *other == name);
    let whole = (is_named || is_secret_by_name(&name, value)).then_some(0..value.len());
    let parts = SHAPES.iter().flat_map(|shape| shape.captures_iter(value));
    let parts = parts
        .filter_map(|found| Some(found.get(1)?.range()))
        .filter(|part| !is_setting(&value[part.clone()]));
    let secret = |part: std::ops::Range<usize>| Secret {
        name: name.to_string(),
        lead: variable[..equals + 1 + part.start].into(),
        value: value[part].into(),
    };
    let mut secrets: Vec<_> = whole.into_iter().chain(parts).map(secret).collect();
    secrets.dedup();
    secrets.retain(|secret| secret.value.iter().any(|&byte| byte != BLANK));
    secrets
}

fn is_secret_by_name(name: &str, value: &[u8]) -> bool {
    static SECRET: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!("(?i){SECRET_STEMS}|(^|[^a-z])({SECRET_WORDS})($|[^a-z])")));
    static HARMLESS: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!("(?i)^(OLD)?PWD$|BYPASS$|^XDG_|^DESKTOP_|_({ABOUT_A_SECRET})$")));
    // A key in base64 may begin with a slash, but has no dot. A password may be anything.
    static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(/[\w.@+~-]+){2,}/?$"));
    let is_path = PATH.is_match(value) && value.contains(&b'.') && !name.to_uppercase().contains("PASS");
    SECRET.is_match(name.as_bytes()) && !HARMLESS.is_match(name.as_bytes()) && !is_path && !is_setting(value)
}

/// A switch or a small number, as in `TOKENIZERS_PARALLELISM=false`.
fn is_setting(value: &[u8]) -> bool {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^(\d{0,3}|true|false|yes|no|on|off|none|null|auto|(en|dis)abled)$"));
    SETTING.is_match(value)
}

/// A value may be any bytes.
fn pattern(text: &str) -> Regex {
    regex::bytes::RegexBuilder::new(text).unicode(false).build().expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(variable: &str) -> Vec<String> {
        let secrets = secrets_in(variable.as_bytes(), &["MINE".into()]);
        secrets.iter().map(|secret| String::from_utf8_lossy(&secret.value).into()).collect()
    }

    #[test]
    fn a_name_tells_a_secret() {
        let names = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD npm_config__authToken DB_PASS \
                     STRIPE_KEY apiKey GH_PAT SENTRY_DSN CI_JOB_JWT_V2 BW_SESSION SSHPASS DBPASS DBPWD SIGNINGKEY stripeKey dbPass MINE";
        for name in names.split(' ') {
            assert_eq!(found(&format!("{name}=/k3J+q9")), ["/k3J+q9"], "{name}");
        }
        assert_eq!(found("DB_PASSWORD=/Zq2k.9/xTw"), ["/Zq2k.9/xTw"]);
        assert_eq!(found("DB_TOKEN=/Zq2k.9/xT$w"), ["/Zq2k.9/xT$w"]);
    }

    #[test]
    fn a_shape_tells_the_secret_part_of_a_value() {
        let marked = format!("gh{}_{}", 'p', "a1".repeat(18));
        for (before, secret, after) in [
            ("postgres://app:", "p@ss:1", "@db.example/app"),
            ("redis://:", "letmein", "@cache"),
            ("Server=db;Pwd=", "hunter2", ";Port=1"),
            ("-Xmx1g -Dhttp.proxyPassword=", "hunter2", " -ea"),
            (r#"{"auths": {"r": {"auth": ""#, "dTpw0000", r#""}}}"#),
            ("-v --db-password ", "hunter2", " -q"),
            ("user: me\npassword: ", "hunter2", "\n"),
            ("-s -u admin:", "hunter2", " -L"),
            ("Authorization: Bearer ", "abc.def.ghi", ""),
            ("-----BEGIN PRIVATE KEY-----", "\nAAAA\nBBBB\n", "-----END PRIVATE KEY-----"),
            ("", &marked, ""),
        ] {
            assert_eq!(found(&format!("A={before}{secret}{after}")), [secret]);
        }
    }

    #[test]
    fn ordinary_variables_are_left_alone() {
        let variables = "PWD=/home/me OLDPWD=/tmp PATH=/bin:/usr/bin GIT_AUTHOR_NAME=Someone KEYMAP=dvorak \
                         SSH_AUTH_SOCK=/tmp/agent XDG_SESSION_ID=12345 TOKENIZERS_PARALLELISM=false MAX_TOKENS=100 \
                         EMPTY_TOKEN= PASSWORD_FILE=/run/secrets/db GOOGLE_APPLICATION_CREDENTIALS=/etc/sa.json \
                         REMOTE=ssh://git@example.org:22/a.git SITE=https://example.org:8080/a@b TOKEN=xxxxxxxx";
        for variable in variables.split(' ') {
            assert_eq!(found(variable), [""; 0], "{variable}");
        }
    }
}
