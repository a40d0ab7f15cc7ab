//! Terminals, serial lines and the console.

use libc::*;

use crate::syscalls::builder::{CallBuilder, INT};
use crate::syscalls::call::Plan;

const TERMIOS: u64 = 36;
const TERMIOS2: u64 = 44;
const TERMIO: u64 = 18;
const WINSIZE: u64 = 8;
const SERIAL_STRUCT: u64 = 72;
const SERIAL_COUNTERS: u64 = 80;

const KDGKBTYPE: Ioctl = 0x4b33;
const KDGETMODE: Ioctl = 0x4b3b;
const KDGKBMODE: Ioctl = 0x4b44;

pub fn plan(request: Ioctl, call: CallBuilder) -> Plan {
    match request {
        TCGETS | TIOCGLCKTRMIOS => call.out(2, TERMIOS),
        TCGETS2 => call.out(2, TERMIOS2),
        TCGETA => call.out(2, TERMIO),
        TIOCGWINSZ => call.out(2, WINSIZE),
        TIOCGSERIAL => call.out(2, SERIAL_STRUCT),
        TIOCGICOUNT => call.out(2, SERIAL_COUNTERS),
        TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCGDEV | TIOCGPKT | TIOCGPTLCK | TIOCGEXCL => call.out(2, INT),
        TIOCOUTQ | TIOCMGET | TIOCGETD | TIOCGSOFTCAR | TIOCSERGETLSR => call.out(2, INT),
        // These wait for the output to drain.
        TCSETSW | TCSETSF | TCSETSW2 | TCSETSF2 | TCSETAW | TCSETAF => call.blocks(),
        TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK | TIOCSETD | TIOCMIWAIT => call.blocks(),
        TCSETS | TCSETS2 | TCSETA | TCXONC | TCFLSH | TIOCSWINSZ | TIOCSLCKTRMIOS | TIOCSSOFTCAR => call,
        TIOCSCTTY | TIOCNOTTY | TIOCSPGRP | TIOCEXCL | TIOCNXCL | TIOCSTI | TIOCCONS | TIOCVHANGUP => call,
        TIOCSPTLCK | TIOCGPTPEER | TIOCPKT | TIOCSIG | TIOCMSET | TIOCMBIS | TIOCMBIC | TIOCSSERIAL => call,
        KDGKBTYPE => call.out(2, 1),
        KDGETMODE | KDGKBMODE => call.out(2, INT),
        _ => return Plan::Unlisted,
    }
    .run()
}
