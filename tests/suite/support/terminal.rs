//! Runs a program in a pseudo-terminal, and reads its screen as a user would.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};

use super::{PATIENCE, RACONTEUR, Sandbox, wait_for};

pub const LEFT: &str = "\x1b[D";
pub const RIGHT: &str = "\x1b[C";
pub const DOWN: &str = "\x1b[B";
pub const UP: &str = "\x1b[A";
pub const HOME: &str = "\x1b[H";
pub const END: &str = "\x1b[F";

pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    first_modes: String,
}

fn size((cols, rows): (u16, u16)) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Terminal {
    /// Starts `raconteur ARGS` on a screen of so many columns and rows.
    pub fn start(
        sandbox: &Sandbox,
        screen: (u16, u16),
        args: &[&dyn AsRef<OsStr>],
        variables: &[(&str, &str)],
    ) -> Terminal {
        let pty = native_pty_system().openpty(size(screen)).unwrap();
        let first_modes = format!("{:?}", pty.master.get_termios());
        let mut command = CommandBuilder::new(RACONTEUR);
        command.args(args);
        command.cwd(sandbox.root());
        command.env_remove("NO_COLOR");
        sandbox.environment().into_iter().for_each(|(name, value)| command.env(name, value));
        let usual = [("TERM", "xterm-256color"), ("LC_ALL", "C.UTF-8")];
        usual.iter().chain(variables).for_each(|(name, value)| command.env(name, value));
        let child = pty.slave.spawn_command(command).unwrap();

        let seen = Arc::new(Mutex::new((vt100::Parser::new(screen.1, screen.0, 0), Vec::new())));
        let (mut reader, shared) = (pty.master.try_clone_reader().unwrap(), seen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                let (parser, raw) = &mut *shared.lock().unwrap();
                parser.process(&bytes[..count]);
                raw.extend(&bytes[..count]);
            }
        });
        Terminal { keyboard: pty.master.take_writer().unwrap(), master: pty.master, child, seen, first_modes }
    }

    pub fn press(&mut self, keys: &str) -> &mut Terminal {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, screen: (u16, u16)) -> &mut Terminal {
        self.seen.lock().unwrap().0.screen_mut().set_size(screen.1, screen.0);
        self.master.resize(size(screen)).unwrap();
        self
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.process_id().unwrap() as i32)
    }

    pub fn screen(&self) -> String {
        let seen = self.seen.lock().unwrap();
        seen.0.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    /// Every byte that has reached the terminal.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into_owned()
    }

    /// Waits until `probe` makes something of the screen.
    #[track_caller]
    pub fn until<T>(&mut self, what: &str, probe: impl Fn(&str) -> Option<T>) -> T {
        let mut deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            if let Some(found) = probe(&screen) {
                return found;
            }
            if self.child.try_wait().unwrap().is_some() {
                deadline = deadline.min(Instant::now() + Duration::from_secs(10));
            }
            assert!(Instant::now() < deadline, "gave up waiting for {what} on this screen:\n{screen}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn shows(&mut self, words: &str) -> &mut Terminal {
        self.until(words, |screen| screen.contains(words).then_some(()));
        self
    }

    /// Waits until the status line holds `site` and a tick that is `wanted`, and gives that tick.
    #[track_caller]
    pub fn is_at(&mut self, site: &str, wanted: impl Fn(u64) -> bool) -> u64 {
        self.until(&format!("a status line with {site:?}"), |screen| {
            let status = screen.rsplit('\n').next().filter(|status| status.contains(site))?;
            status.strip_prefix(" tick ")?.split(' ').next()?.parse().ok().filter(|&tick| wanted(tick))
        })
    }

    /// Waits until the report has its suspects.
    #[track_caller]
    pub fn has_suspects(&mut self) -> &mut Terminal {
        self.shows(" ◀ ")
    }

    /// Waits for the suspects, and then goes from the first to the end. By way of the start, since the
    /// status line has a new tick before it has the new site.
    #[track_caller]
    pub fn goes_to_end(&mut self) -> &mut Terminal {
        self.has_suspects().press(HOME).is_at("", |tick| tick == 0);
        self.press(END).is_at("", |tick| tick > 0);
        self
    }

    /// Presses the number that the report has beside `verb`, which depends on the suspects.
    #[track_caller]
    pub fn goes_to(&mut self, verb: &str) -> &mut Terminal {
        let label = format!("  {verb}  ");
        let number = self.until(&label, |screen| {
            let mut before =
                screen.match_indices(&label).filter_map(|(at, _)| screen[..at].chars().next_back());
            before.find(char::is_ascii_digit)
        });
        self.press(&number.to_string())
    }

    /// Presses `key`, which moves backward, until the status line holds `site`.
    #[track_caller]
    pub fn goes_back_to(&mut self, site: &str, key: &str) -> &mut Terminal {
        loop {
            let tick = self.is_at("", |_| true);
            // Every frame ends by hiding the cursor.
            wait_for("a whole frame", || self.raw().ends_with("\x1b[?25l").then_some(()));
            if self.screen().rsplit('\n').next().is_some_and(|status| status.contains(site)) {
                return self;
            }
            self.press(key).is_at("", |now| now < tick);
        }
    }

    /// Waits for the end, and checks that the terminal is as it was found.
    #[track_caller]
    pub fn ends(&mut self) -> ExitStatus {
        let status = wait_for("the program to end", || self.child.try_wait().unwrap());
        wait_for("the screen to be given back", || {
            let seen = self.seen.lock().unwrap();
            let screen = seen.0.screen();
            let mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
            (!screen.alternate_screen() && !screen.hide_cursor() && !mouse).then_some(())
        });
        assert_eq!(format!("{:?}", self.master.get_termios()), self.first_modes);
        status
    }

    #[track_caller]
    pub fn quits(&mut self) {
        assert!(self.press("q").ends().success(), "{}", self.screen());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = kill(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
