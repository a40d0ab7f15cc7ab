//! The UI's questions about a whole run: the table, the tree of `why`, the flame chart and the lanes.

use crate::support::Sandbox;
use crate::support::terminal::Terminal;

const WIDE: (u16, u16) = (140, 44);

/// 400 terms, of which the one for 123 is negative.
const SUM: &str = r#"#include <stdio.h>
long total;
static long term(int n) {
    if (n == 123)
        return -7000;
    return n * 2;
}
int main(void) {
    for (int i = 0; i < 400; i++) {
        long part = term(i);
        total += part;
    }
    printf("total %ld\n", total);
}
"#;

fn any(_: u64) -> bool {
    true
}

#[test]
fn a_table_is_sorted_filtered_followed_and_kept() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("sum", SUM, &[]), &[]);
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&trace], &[]);
    terminal.shows("400× 11").shows("399×  6");
    terminal.press(":log 11 i, part\r").shows("400 rows").shows("•••").press("l^").shows("123   -7000");
    let tick = terminal.press("\r").is_at("sum.c:11", any);
    terminal.shows("part = -7000").press("W").shows("n == 123: true");
    terminal.press("vt/i>389\r").shows("10 of 400");
    terminal.press("vsJ").shows("i = 124").is_at("sum.c:11", |next| next > tick);
    terminal.press("vlGx").shows("7c 00 00 00");
    terminal.press("vf").shows("▏main").press("ai + 1000\r").shows("i + 1000 = 1124");
    terminal
        .press(":history total\r")
        .shows("400 rows")
        .shows("8006   8254")
        .press("W")
        .shows("▾ total = 8254")
        .quits();

    let mut again = Terminal::start(&sandbox, WIDE, &[&trace], &[]);
    again.shows("i + 1000 = ").press("vm").shows(": history total").press("g\r").shows("400 rows").quits();
}

#[test]
fn the_lanes_say_who_holds_a_lock_and_who_waits_for_it() {
    let sandbox = Sandbox::new();
    let code = r#"#include <pthread.h>
#include <sched.h>
pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
void *pass(void *unused) {
    pthread_mutex_lock(&gate);
    pthread_mutex_unlock(&gate);
    return 0;
}
int main(void) {
    pthread_t waiter;
    pthread_mutex_lock(&gate);
    pthread_create(&waiter, 0, pass, 0);
    while (__atomic_load_n(&gate.__data.__lock, __ATOMIC_SEQ_CST) != 2) sched_yield();
    pthread_mutex_unlock(&gate);
    return pthread_join(waiter, 0);
}
"#;
    let trace = sandbox.record(sandbox.build_c("gate", code, &["-pthread"]), &[]);
    let mut terminal = Terminal::start(&sandbox, (80, 24), &[&trace], &[]);
    terminal.shows("═ holds a lock").press(":run_until gate.c:14 --reverse\r");
    terminal.shows("thread 2 waits for gate, held by 1").shows("thread 1 ═ gate").shows("thread 2 ╌ gate");
    terminal.press(":locks\r").shows("waiting").quits();
}

#[test]
fn a_race_with_no_source_shows_both_instructions() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("lessons/seats.c", &["-pthread", "-s"]), &[]);
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&trace], &[]);
    terminal.shows("race found").shows("▶ mov").shows("• mov").quits();
}

#[test]
fn processes_have_lanes_and_their_output_leads_to_them() {
    let sandbox = Sandbox::new();
    let code = r#"#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    if (fork() == 0)
        return printf("child %d\n", count * 42), 0;
    wait(0);
    puts("parent");
}"#;
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&sandbox.build_c("two", code, &[])], &[]);
    terminal.shows("2 processes").shows("no bug found").press("vo").shows("child 42").press("gW");
    terminal.shows("count = 1").is_at("two.c:6", any);
    terminal.press("voG\r").is_at("two.c:8", any);
    terminal.quits();
}
