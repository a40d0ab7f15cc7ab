//! The user's configuration: `config.toml` and `themes/*.toml` in the configuration folder.

pub mod keymap;
pub mod keys;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use raconteur_core::config::{self, ConfigError, Mistake};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use self::keymap::{BINDINGS, Keymap};
use super::appearance::filter::TerminalFeatures;
use super::appearance::theme::{BUILT_IN, Theme};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    theme: Option<Spanned<String>>,
    ascii: Option<bool>,
    mouse: Option<bool>,
    /// The session reads these.
    #[serde(default, rename = "allocators")]
    _allocators: IgnoredAny,
    #[serde(default)]
    keys: BTreeMap<String, Spanned<KeyNames>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a key in quotes, or a list of them")]
enum KeyNames {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct UiSettings {
    /// The first is in use.
    themes: Vec<Theme>,
    pub keymap: Keymap,
    pub capabilities: TerminalFeatures,
    pub mouse: bool,
}

impl Default for UiSettings {
    fn default() -> UiSettings {
        UiSettings {
            themes: BUILT_IN.iter().filter_map(|(name, _)| Theme::built_in(name)).collect(),
            keymap: Keymap::default(),
            capabilities: TerminalFeatures { unicode: true, true_colour: true },
            mouse: true,
        }
    }
}

impl UiSettings {
    /// Defaults that suit the terminal, then the user's files, then `NO_COLOR`.
    pub fn load() -> Result<UiSettings, ConfigError> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut settings = UiSettings::default();
        let terminal = variable("TERM").unwrap_or_default();
        if ["linux", "ansi", "vt100", "vt220"].contains(&terminal.as_str()) {
            settings.choose_theme("ansi");
        }
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
        settings.capabilities = TerminalFeatures {
            // With no locale at all, as in most containers, the terminal is still a modern one.
            unicode: locale.is_none_or(|locale| locale.to_ascii_lowercase().contains("utf")),
            true_colour: variable("COLORTERM").is_some_and(|depth| depth == "truecolor" || depth == "24bit"),
        };
        if let Some(folders) = config::own_folders() {
            settings.read_folder(folders.config_dir())?;
        }
        if variable("NO_COLOR").is_some() {
            settings.choose_theme("mono");
            settings.themes.truncate(1);
        }
        Ok(settings)
    }

    pub fn theme(&self) -> &Theme {
        &self.themes[0]
    }

    pub fn next_theme(&mut self) {
        self.themes.rotate_left(1);
    }

    pub fn choose_theme(&mut self, name: &str) -> bool {
        let index = self.themes.iter().position(|theme| theme.name == name);
        self.themes.rotate_left(index.unwrap_or(0));
        index.is_some()
    }

    fn read_folder(&mut self, folder: &Path) -> Result<(), ConfigError> {
        let entries = std::fs::read_dir(folder.join("themes")).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
        paths.sort();
        for path in paths {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            config::parse_if_present(&path, |text| {
                let theme = Theme::parse(&name, text)?;
                match self.themes.iter_mut().find(|known| known.name == name) {
                    Some(known) => *known = theme,
                    None => self.themes.push(theme),
                }
                Ok(())
            })?;
        }
        config::read_config(folder, |file| self.configure(file))
    }

    fn configure(&mut self, file: ConfigFile) -> Result<(), Mistake> {
        if let Some(name) = file.theme.filter(|name| !self.choose_theme(name.get_ref())) {
            let names: Vec<&str> = self.themes.iter().map(|theme| theme.name.as_str()).collect();
            return Err(Mistake::at(&name, format!("no such theme; there are {}", names.join(", "))));
        }
        self.capabilities.unicode = file.ascii.map_or(self.capabilities.unicode, |ascii| !ascii);
        self.mouse = file.mouse.unwrap_or(self.mouse);
        for (name, value) in &file.keys {
            let binding = BINDINGS.iter().find(|binding| binding.name == name).ok_or_else(|| {
                Mistake::at(value, format!("`{name}` is no action; docs/ui.md lists them under Keys"))
            })?;
            let names = match value.get_ref() {
                KeyNames::One(name) => std::slice::from_ref(name),
                KeyNames::Many(names) => names,
            };
            let keys: Result<Vec<_>, _> = names.iter().map(|name| name.parse()).collect();
            self.keymap.bind(binding.action, &keys.map_err(|why| Mistake::at(value, why))?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crossterm::event::KeyCode;

    use super::keymap::Action;
    use super::*;

    fn load(config: &str, theme: &str) -> Result<UiSettings, ConfigError> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("themes")).unwrap();
        std::fs::write(folder.path().join("themes/mine.toml"), theme).unwrap();
        std::fs::write(folder.path().join("config.toml"), config).unwrap();
        let mut settings = UiSettings::default();
        settings.read_folder(folder.path()).map(|()| settings)
    }

    #[test]
    fn a_file_from_windows_sets_the_theme_and_keys() {
        let config = "\u{feff}theme = 'mine'\r\nascii = true\r\n[keys]\r\nnext = ['f10', 's']\r\n";
        let settings = load(config, "accent = 'red'").unwrap();
        assert_eq!(settings.theme().name, "mine");
        assert!(!settings.capabilities.unicode);
        let action = |code: KeyCode| settings.keymap.action(code.into());
        assert_eq!(action(KeyCode::F(10)), Some(Action::Next));
        assert_eq!(action(KeyCode::Char('s')), Some(Action::Next));
        assert_eq!(action(KeyCode::Char('n')), None);
    }

    #[test]
    fn a_mistake_is_reported_with_its_file_and_line() {
        for (config, theme, expected) in [
            ("\ntheme = 'dusk'", "", "config.toml, line 2: no such theme"),
            ("\n\ncolour = 1", "", "config.toml, line 3: unknown field `colour`"),
            ("[keys]\nnext = 'hyper-n'", "", "config.toml, line 2: `hyper-n` is no key"),
            ("[keys]\n\nfly = 'n'", "", "config.toml, line 3: `fly` is no action"),
            ("\ntheme = ", "", "config.toml, line 2: "),
            ("", "\ndim = 'sparkly'", "mine.toml, line 2: `sparkly` is no colour"),
        ] {
            let message = load(config, theme).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
