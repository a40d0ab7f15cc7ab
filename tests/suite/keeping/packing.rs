//! A pack is made to be sent, so it carries no secret, and a blind one no answer.

use std::collections::BTreeMap;
use std::io::Read;

use crate::commands::CRASH;
use crate::support::{RACONTEUR, Ran, Run, Sandbox, repository};

const TOKEN: &str = "Zq81hhAbbcD77kLmNoPq9283ZzYyXx0011QwErTy";
const PASSWORD: &str = "Vu7nerab1e";
const CHILDS_OWN: &str = "k8Jd7sQ2mN4vB1xZ";

/// Spreads its secrets as programs do, without depending on them, and crashes.
const SPREADS: &str = r#"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static void handle(int signal) {}
int main(int argc, char **argv) {
    char copy[64], environment[1 << 14];
    int file = open("/proc/self/environ", O_RDONLY), length = 0;
    while (read(file, environment + length, 1) == 1) length++;
    printf("%s %s %s\n", getenv("GITHUB_TOKEN"), getenv("DATABASE_URL"), getenv("COLOUR"));
    fflush(stdout);
    signal(SIGUSR1, handle);
    strcpy(copy, getenv("GITHUB_TOKEN") + 5);
    raise(SIGUSR1);
    *(volatile int *)0 = 1;
}"#;

/// Records in an environment that has only these variables beside the sandbox's.
fn record(sandbox: &Sandbox, variables: &[(&str, &str)], command: &[&str]) -> Ran {
    let mut recorder = sandbox.raconteur(&["record"]);
    recorder
        .env_clear()
        .envs(sandbox.environment())
        .env("PATH", "/usr/bin:/bin")
        .envs(variables.iter().copied());
    recorder.args(command).run()
}

/// Each file of a pack, with the chunks of its journal decompressed too.
fn unpacked(sandbox: &Sandbox, pack: &str) -> BTreeMap<String, Vec<u8>> {
    let archive = zstd::decode_all(std::fs::File::open(sandbox.path(pack)).unwrap()).unwrap();
    let mut files = BTreeMap::<_, Vec<u8>>::new();
    for entry in tar::Archive::new(&archive[..]).entries().unwrap() {
        let mut entry = entry.unwrap();
        let name = entry.path().unwrap().display().to_string();
        entry.read_to_end(files.entry(name).or_default()).unwrap();
    }
    let (mut chunks, mut events) = (&files["raconteur.journal"][40..], Vec::new());
    while let Some((header, rest)) = chunks.split_first_chunk::<20>() {
        let [kind, _, length] = [0, 1, 2].map(|field| u32::from_le_bytes(header.as_chunks().0[field]));
        let (payload, rest) = rest.split_at(length as usize);
        // Some kinds have a few numbers before their zstd frame.
        let frame = payload.windows(4).position(|magic| magic == 0xfd2f_b528u32.to_le_bytes());
        if let Some(frame) = frame.filter(|_| kind != 2) {
            events.extend(zstd::decode_all(&payload[frame..]).unwrap());
        }
        chunks = rest;
    }
    files.insert("events".into(), events);
    files
}

/// The files that hold any 8 bytes of `secret`.
fn holders(sandbox: &Sandbox, pack: &str, secret: &str) -> Vec<String> {
    let pieces = aho_corasick::AhoCorasick::new(secret.as_bytes().windows(8)).unwrap();
    unpacked(sandbox, pack)
        .into_iter()
        .filter(|(_, bytes)| pieces.is_match(bytes))
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn no_copy_of_a_secret_is_packed_and_the_pack_replays() {
    let sandbox = Sandbox::new();
    sandbox.build_c("spreads", SPREADS, &[]);
    sandbox.write("key", CHILDS_OWN);
    let url = format!("postgres://app:{PASSWORD}@db/app");
    let variables = [("GITHUB_TOKEN", TOKEN), ("DATABASE_URL", &url), ("COLOUR", "teal")];
    let script = "header=$(echo me:$GITHUB_TOKEN | base64); API_KEY=$(cat key) ./spreads $GITHUB_TOKEN";
    record(&sandbox, &variables, &["sh", "-c", script]).exits(139);
    sandbox.raconteur(&["exec", "sh-0", "-c", &format!("mark here it had {TOKEN}")]).succeeds();

    let said = sandbox.raconteur(&["pack", "-o", "safe"]).succeeds().stderr;
    assert!(said.contains("blanked API_KEY, DATABASE_URL, GITHUB_TOKEN;"), "{said}");
    let encoded = sandbox.command("sh").args(["-c", &format!("echo me:{TOKEN} | base64")]).succeeds().stdout;
    for secret in [TOKEN, PASSWORD, CHILDS_OWN, &encoded] {
        assert_eq!(holders(&sandbox, "safe", secret), [""; 0], "{secret}");
    }
    let printed = sandbox.raconteur(&["replay", "-a", "safe"]).succeeds().stdout;
    assert_eq!(printed, format!("{} postgres://app:xxxxxxxxxx@db/app teal\n", "x".repeat(TOKEN.len())));
    let report = sandbox.raconteur(&["report", "safe", "--format", "json"]).succeeds().json();
    assert_eq!(report["sites"]["used_at"], "spreads.c:18");

    sandbox.raconteur(&["pack", "--allow-secrets", "sh-0", "-o", "whole"]).succeeds();
    assert_eq!(holders(&sandbox, "whole", TOKEN), ["events", "notes/marks.json", "raconteur.journal"]);
}

/// The program wipes its environment, so at the cut a secret is only in a copy that it has made.
#[test]
fn no_snapshot_gives_a_secret_away() {
    const KEEPS: &str = r#"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv, char **environment) {
    char *pages = aligned_alloc(4096, 8192);
    strcpy(pages + 4090, getenv("GITHUB_TOKEN"));
    while (*environment) { memset(*environment, 0, strlen(*environment)); environment++; }
    for (int round = 0; round < 2000; round++) getpgid(0);
    *(volatile int *)0 = 1;
}"#;
    let sandbox = Sandbox::new();
    sandbox.build_c("keeps", KEEPS, &[]);
    let command = ["-o", "whole", "--snapshot-every", "0.002", "./keeps"];
    record(&sandbox, &[("GITHUB_TOKEN", TOKEN)], &command).exits(139);
    let ticks = crate::commands::info(&sandbox, sandbox.path("whole"))["ticks"].as_u64().unwrap();
    sandbox.raconteur(&["trim", "whole", "--from", &(ticks - 10_000).to_string(), "-o", "end"]).succeeds();
    for trace in ["whole", "end"] {
        let [open, blanked] = ["open", "blanked"].map(|kind| format!("{trace}-{kind}.rcr"));
        sandbox.raconteur(&["pack", trace, "--allow-secrets", "-o", &open]).succeeds();
        assert!(!holders(&sandbox, &open, TOKEN).is_empty());
        let said = sandbox.raconteur(&["pack", trace, "-o", &blanked]).succeeds().stderr;
        assert!(said.contains("blanked GITHUB_TOKEN"), "{said}");
        assert_eq!(holders(&sandbox, &blanked, TOKEN), [""; 0]);
        sandbox.raconteur(&["replay", "-a", &blanked]).succeeds();
    }
}

/// As a server that has set its title before it is attached to: the kernel no longer shows the variable.
#[test]
fn a_variable_that_is_only_in_memory_is_a_secret_too() {
    const SETS: &str = r#"
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
void recorded(void) { *(volatile int *)0 = 1; }
int main(void) {
    char *variable = calloc(1, 200);
    read(open("variable", O_RDONLY), variable, 199);
    putenv(variable);
    recorded();
}"#;
    let sandbox = Sandbox::new();
    sandbox.build_c("sets", SETS, &[]);
    sandbox.write("variable", format!("https_proxy=http://me:{CHILDS_OWN}@proxy"));
    record(&sandbox, &[], &["--start-at", "recorded", "./sets"]).exits(139);
    let said = sandbox.raconteur(&["pack", "-o", "safe"]).succeeds().stderr;
    assert!(said.contains("blanked https_proxy"), "{said}");
    assert_eq!(holders(&sandbox, "safe", CHILDS_OWN), [""; 0]);
}

#[test]
fn a_run_that_depends_on_a_secret_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let variables = [("GITHUB_TOKEN", TOKEN), ("DB_PASSWORD", PASSWORD), ("LICENCE", CHILDS_OWN)];
    record(&sandbox, &variables, &["sh", "-c", "echo $DB_PASSWORD | md5sum"]).exits(0);
    sandbox
        .raconteur(&["pack", "-o", "out"])
        .run()
        .refuses(1, &["cannot blank DB_PASSWORD:", "--allow-secrets"]);
    assert!(!sandbox.path("out").exists());
    assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 0);

    sandbox
        .raconteur(&["pack", "--allow-secrets=DB_PASSWORD", "--secret", "LICENCE", "-o", "out"])
        .succeeds();
    let is_carried = [TOKEN, PASSWORD, CHILDS_OWN].map(|secret| !holders(&sandbox, "out", secret).is_empty());
    assert_eq!(is_carried, [false, true, false]);
}

#[test]
fn a_register_may_hold_a_copy_of_a_secret_unless_the_ending_uses_it() {
    let sandbox = Sandbox::new();
    let code = r#"#include <stdlib.h>
int main(int argc, char **argv) {
    register long copy asm("r15") = *(long *)getenv("GITHUB_TOKEN");
    if (argc == 1) asm volatile("mov $39, %%eax; syscall; movl $1, 0" :: "r"(copy) : "rax", "rcx", "r11");
    if (argc == 2) asm volatile("movl $1, (%0)" :: "r"(copy));
    return *getenv("GITHUB_TOKEN");
}"#;
    sandbox.build_c("holds", code, &[]);
    for depends in [&["./holds", "faults"][..], &["./holds", "exits", "with it"]] {
        record(&sandbox, &[("GITHUB_TOKEN", TOKEN)], depends);
        sandbox.raconteur(&["pack", "-o", "out"]).run().refuses(1, &["cannot blank GITHUB_TOKEN"]);
    }
    record(&sandbox, &[("GITHUB_TOKEN", TOKEN)], &["./holds"]).exits(139);
    sandbox.raconteur(&["pack", "-o", "out"]).succeeds();
    let shown =
        sandbox.raconteur(&["exec", "out", "-c", "eval $r15 == 0x7878787878787878"]).succeeds().stdout;
    assert!(shown.ends_with("1\n") || shown.ends_with("true\n"), "{shown}");
    // The journal has registers as variable-length integers.
    let encoded = postcard::to_stdvec(&u64::from_le_bytes(*TOKEN.as_bytes().first_chunk().unwrap())).unwrap();
    assert_eq!(memchr::memmem::find(&unpacked(&sandbox, "out")["events"], &encoded), None);
}

#[test]
fn a_secret_in_a_carried_file_is_refused_unless_it_is_a_plain_word() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", &format!("// postgres {TOKEN}\n{CRASH}"), &[]);
    record(&sandbox, &[("GITHUB_TOKEN", TOKEN)], &["./crash"]).exits(139);
    sandbox
        .raconteur(&["pack", "-o", "out"])
        .run()
        .refuses(1, &["GITHUB_TOKEN", "crash.c", "--allow-secrets"]);

    record(&sandbox, &[("PGPASSWORD", "postgres")], &["./crash"]).exits(139);
    assert!(
        sandbox.raconteur(&["pack", "-o", "out"]).succeeds().stderr.contains("PGPASSWORD is also a word")
    );
    assert!(String::from_utf8_lossy(&unpacked(&sandbox, "out")["events"]).contains("PGPASSWORD=xxxxxxxx\0"));
}

#[test]
fn a_blind_pack_carries_no_marks_and_no_finding() {
    let sandbox = Sandbox::new();
    sandbox.build_c("crash", CRASH, &[]);
    record(&sandbox, &[], &["./crash"]).exits(139);
    sandbox.raconteur(&["exec", "crash-0", "-c", "mark culprit"]).succeeds();
    sandbox.raconteur(&["triage", "--inputs", "store/crash-0"]).succeeds();
    let notes = |pack: &str, flags: &[&str]| {
        sandbox.raconteur(&["pack", "-o", pack]).args(flags).succeeds();
        Vec::from_iter(
            unpacked(&sandbox, pack).keys().filter_map(|name| name.strip_prefix("notes/").map(String::from)),
        )
    };
    assert_eq!(notes("plain", &[]), ["finding.json", "marks.json"]);
    assert_eq!(notes("blind", &["--blind"]), ["exercise.json"]);
    assert_eq!(notes("again", &["--blind", "plain"]), ["exercise.json"]);
    assert_eq!(notes("tour", &["--blind", "--keep-marks"]), ["exercise.json", "marks.json"]);
}

#[test]
fn the_manuals_recipe_uploads_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.build_c("spreads", SPREADS, &[]);
    let variables = [("GITHUB_TOKEN", TOKEN), ("DATABASE_URL", "none"), ("COLOUR", "teal")];
    record(&sandbox, &variables, &["bash", "-c", "echo $GITHUB_TOKEN | md5sum; false"]).exits(1);
    record(&sandbox, &variables, &["./spreads", TOKEN]).exits(139);
    let manual = std::fs::read_to_string(repository("docs/ci.md")).unwrap();
    let recipe = manual.split_once("## Upload them").unwrap().1.split("```").nth(1).unwrap();
    let script = format!("raconteur() {{ \"$0\" \"$@\"; }}\n{}", recipe.trim_start_matches("sh"));
    let said = sandbox.command("sh").args(["-ec", &script, RACONTEUR]).succeeds().stderr;
    assert!(said.contains("cannot blank GITHUB_TOKEN"), "{said}");

    assert_eq!(sandbox.command("ls").arg("failures").succeeds().stdout, "spreads-0.md\nspreads-0.rcr\n");
    assert_eq!(holders(&sandbox, "failures/spreads-0.rcr", TOKEN), [""; 0]);
    let write_up = std::fs::read_to_string(sandbox.path("failures/spreads-0.md")).unwrap();
    assert!(write_up.contains("spreads.c:18") && !write_up.contains(&TOKEN[8..16]), "{write_up}");
}
