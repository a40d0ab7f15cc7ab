//! Everything that a key can do. The help screen and the hints are made from this table.

use crossterm::event::KeyEvent;

use super::keys::Key;

/// One row of the table.
pub struct Binding {
    pub action: Action,
    /// Its name under `[keys]` in the configuration.
    pub name: &'static str,
    default_keys: &'static str,
    pub group: &'static str,
    pub help: &'static str,
}

macro_rules! actions {
    ($($group:literal { $($action:ident $name:literal $keys:literal $help:literal;)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action { $($($action,)*)* }

        pub const BINDINGS: &[Binding] = &[$($(
            Binding { action: Action::$action, name: $name, default_keys: $keys, group: $group, help: $help },
        )*)*];
    };
}

actions! {
    "Step (upper case goes backward)" {
        Next "next" "n" "next line";
        ReverseNext "rnext" "N" "previous line";
        Step "step" "s" "step into a call";
        ReverseStep "rstep" "S" "step back into a call";
        Finish "finish" "f" "to this function's return";
        ReverseFinish "rfinish" "F" "back to its call";
        Continue "cont" "c" "to the next breakpoint";
        ReverseContinue "rcont" "C" "to the previous breakpoint";
        Instruction "stepi" "i" "next instruction";
        ReverseInstruction "rstepi" "I" "previous instruction";
        RunToCursor "run_to_cursor" "r" "run to the selected line";
        ReverseRunToCursor "rrun_to_cursor" "R" "run back to it";
        NextRun "next_run" "J" "the line's next run";
        PreviousRun "previous_run" "K" "its previous run";
    }
    "Travel" {
        ScrubBack "scrub_back" "left" "scrub backward";
        ScrubForward "scrub_forward" "right" "scrub forward";
        LeapBack "leap_back" "shift-left <" "scrub backward, fast";
        LeapForward "leap_forward" "shift-right >" "scrub forward, fast";
        Start "start" "home" "to the start of the run";
        End "end" "end" "to the end of the run";
        Play "play" "p space" "play or pause";
        ReversePlay "rplay" "P" "play backward";
        Back "back" ", backspace" "the place visited before";
        Forward "forward" "." "the place visited after";
        PreviousMark "previous_mark" "{" "the previous mark";
        NextMark "next_mark" "}" "the next mark";
        PreviousLink "previous_link" "(" "back along the chain";
        NextLink "next_link" ")" "on along the chain";
        ZoomIn "zoom_in" "+ =" "zoom the timeline in";
        ZoomOut "zoom_out" "-" "zoom it out";
        ZoomFit "zoom_fit" "0" "the story or the whole run";
        UserCodeOnly "user_code_only" "u" "scrub in libraries, or not";
        FollowAgent "follow_agent" "A" "follow an agent, or not";
        UndoAgent "undo_agent" "U" "undo the agent's last move";
    }
    "Ask" {
        LastWrite "last_write" "w" "who wrote this value last?";
        Origin "origin" "o" "where did it come from?";
        Why "why" "W" "why this value, or line?";
        History "history" "V" "every value that it had";
        Log "log" "t" "log values at this line";
        Calls "calls" "L" "list this function's calls";
        Examine "examine" "x" "the memory it points to";
        AddWatch "add_watch" "a" "add a watch expression";
        Breakpoint "breakpoint" "b" "break on the line or value";
        Mark "mark" "m" "mark this moment";
        Edit "edit" "e" "edit a note, or the query";
        Delete "delete" "delete X" "remove the selected item";
        Search "search" "/" "search, or filter a list";
        Find "find" "ctrl-p O" "find a file or function";
        Prompt "prompt" ":" "type any operation";
    }
    "Panes" {
        FocusNext "focus_next" "tab" "next pane";
        FocusPrevious "focus_previous" "backtab" "previous pane";
        NextTab "next_tab" "]" "next view in this pane";
        PreviousTab "previous_tab" "[" "previous view";
        Open "open" "enter" "go there, or unfold";
        Up "up" "up k" "select the row above";
        Down "down" "down j" "select the row below";
        PageUp "page_up" "pageup ctrl-u" "a page up";
        PageDown "page_down" "pagedown ctrl-d" "a page down";
        Top "top" "g" "the first row";
        Bottom "bottom" "G" "the last row";
        PanLeft "pan_left" "h" "left: scroll, word or column";
        PanRight "pan_right" "l" "right: the same";
        CharacterLeft "character_left" "ctrl-left" "a character left, in Output";
        CharacterRight "character_right" "ctrl-right" "a character right";
        Sort "sort" "^" "sort the table by the column";
        LineCounts "line_counts" "#" "show or hide lines' counts";
        Maximize "maximize" "z" "enlarge the pane, or undo";
        Disassembly "disassembly" "d" "show or hide disassembly";
    }
    "Go to a pane" {
        PaneMenu "pane_menu" "v" "any pane, by its letter";
        ToReport "to_report" "f2" "Report";
        ToSource "to_source" "f3" "Source";
        ToStack "to_stack" "f4" "Stack";
        ToLocals "to_locals" "f5" "Locals";
        ToOutput "to_output" "f6" "Output";
        ToTable "to_table" "f7" "Table";
        ToWhy "to_why" "f8" "Why";
        ToTimeline "to_timeline" "f9" "Timeline";
    }
    "A race" {
        PreviousAccess "previous_access" "B" "the access before";
        NextAccess "next_access" "D" "the access after";
        NextRace "next_race" "M" "the next race";
    }
    "In a lesson" {
        Hint "hint" "H" "a hint";
        AnswerStep "answer" ";" "answer the step's question";
        SkipStep "skip_step" "ctrl-n" "skip the step";
    }
    "Other" {
        Record "record" "ctrl-r" "record a live process";
        Copy "copy" "y" "copy the selected row";
        CopyReport "copy_report" "Y" "copy the report";
        ExportReport "export_report" "E" "save the report to a file";
        Theme "theme" "T" "next theme";
        GdbCommands "gdb_commands" "ctrl-g" "show gdb's commands";
        Cancel "cancel" "esc" "cancel what is running";
        Suspend "suspend" "ctrl-z" "suspend";
        Redraw "redraw" "ctrl-l" "redraw the screen";
        Help "help" "? f1" "this help";
        Quit "quit" "q" "quit";
    }
}

/// The keys of some actions, and what they do.
pub type KeyHint = (&'static [Action], &'static str);

impl Action {
    pub fn name(self) -> &'static str {
        BINDINGS[self as usize].name
    }
}

#[derive(Clone, Debug)]
pub struct Keymap(Vec<(Key, Action)>);

impl Default for Keymap {
    fn default() -> Keymap {
        let keys_of = |binding: &'static Binding| {
            binding.default_keys.split(' ').filter_map(|key| Some((key.parse().ok()?, binding.action)))
        };
        Keymap(BINDINGS.iter().flat_map(keys_of).collect())
    }
}

impl Keymap {
    pub fn action(&self, event: KeyEvent) -> Option<Action> {
        self.0.iter().find(|(key, _)| *key == Key::from(event)).map(|&(_, action)| action)
    }

    pub fn keys(&self, action: Action) -> impl Iterator<Item = Key> {
        self.0.iter().filter(move |(_, bound)| *bound == action).map(|&(key, _)| key)
    }

    /// The action's first key, as a hint shows it.
    pub fn label(&self, action: Action) -> String {
        self.keys(action).next().map(|key| key.to_string()).unwrap_or_default()
    }

    /// Each hint with its keys spelled out: `n/N`.
    pub fn hints<'a>(&self, hints: impl IntoIterator<Item = &'a KeyHint>) -> Vec<(String, &'static str)> {
        let keys =
            |actions: &[Action]| actions.iter().map(|&it| self.label(it)).collect::<Vec<_>>().join("/");
        hints.into_iter().map(|&(actions, what)| (keys(actions), what)).collect()
    }

    /// Gives `action` exactly these keys, taking them from whatever had them.
    pub fn bind(&mut self, action: Action, keys: &[Key]) {
        self.0.retain(|(key, bound)| *bound != action && !keys.contains(key));
        self.0.extend(keys.iter().map(|&key| (key, action)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_key_parses_and_has_one_action() {
        let Keymap(keys) = Keymap::default();
        assert_eq!(keys.len(), BINDINGS.iter().flat_map(|binding| binding.default_keys.split(' ')).count());
        for (index, (key, _)) in keys.iter().enumerate() {
            assert!(keys[..index].iter().all(|(other, _)| other != key), "{key} is bound twice");
        }
    }

    #[test]
    fn the_manual_names_every_action() {
        let manual = include_str!("../../../docs/ui.md");
        for binding in BINDINGS {
            assert!(manual.contains(&format!("`{}`", binding.name)), "{}", binding.name);
        }
    }
}
