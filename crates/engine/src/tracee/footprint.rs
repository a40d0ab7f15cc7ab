//! How much memory a process takes, and how much is left (proc(5), cgroups(7)).

use std::fs;
use std::path::Path;

use raconteur_core::model::Pid;

/// The memory of a process that shares pages with its forks, in bytes. Pages of files do not count:
/// the kernel can drop them, and other programs share them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// What a fork has to map, which leaves out the code caches that checkpoints share.
    pub resident: u64,
    /// What its end would give back: the pages that no other has, and its page tables.
    pub own: u64,
    /// Each page counts as a fraction, so the shares of all the forks add up to what they take.
    pub share: u64,
}

impl Footprint {
    /// Where the kernel will not tell what is shared, nothing is taken to be.
    pub fn of(pid: Pid) -> Footprint {
        let [resident, shared, tables] = sizes(pid);
        let pages = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
        let [own, share] = [&["Private_Dirty:"][..], &["Pss_Anon:", "Pss_Shmem:"]]
            .map(|names| sum_of(&pages, names).unwrap_or(resident + shared) + tables);
        Footprint { resident, own, share }
    }

    /// As if nothing were shared, which takes no walk over the pages.
    pub fn at_most(pid: Pid) -> Footprint {
        let [resident, shared, tables] = sizes(pid);
        Footprint { resident, own: resident + shared + tables, share: resident + shared + tables }
    }
}

/// Its private pages, those of shared mappings, and its page tables.
fn sizes(pid: Pid) -> [u64; 3] {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    ["RssAnon:", "RssShmem:", "VmPTE:"].map(|name| bytes_after(&status, name).unwrap_or(0))
}

fn sum_of(text: &str, names: &[&str]) -> Option<u64> {
    names.iter().map(|name| bytes_after(text, name)).sum()
}

/// The memory that this process could still use, within the limits of its control groups.
pub fn available_bytes() -> Option<u64> {
    let machine = bytes_after(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(machine.min(room_in(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX)))
}

/// The least room under any limit, from the groups that are listed up to the root.
fn room_in(groups: &str, mounted: &Path) -> Option<u64> {
    let room = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, used, cache) = match controllers {
            "" => (mounted.to_owned(), "memory.max", "memory.current", "inactive_file "),
            _ if controllers.split(',').any(|controller| controller == "memory") => (
                mounted.join("memory"),
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_inactive_file ",
            ),
            _ => return None,
        };
        let room = |group: &Path| {
            let number =
                |file: &str, name| number_after(&fs::read_to_string(root.join(group).join(file)).ok()?, name);
            let used =
                number(used, "").unwrap_or(0).saturating_sub(number("memory.stat", cache).unwrap_or(0));
            Some(number(limit, "")?.saturating_sub(used))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    };
    groups.lines().filter_map(room).min()
}

fn bytes_after(text: &str, name: &str) -> Option<u64> {
    number_after(text, name).map(|kibibytes| kibibytes * 1024)
}

fn number_after(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_with(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounted = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mounted.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        room_in(groups, mounted.path())
    }

    #[test]
    fn the_tightest_group_counts_and_its_cache_is_free() {
        let files = [
            ("jobs/memory.max", "1000\n"),
            ("jobs/memory.current", "700\n"),
            ("jobs/memory.stat", "anon 500\ninactive_file 200\n"),
            ("jobs/one/memory.max", "max\n"),
        ];
        assert_eq!(room_with("0::/jobs/one\n", &files), Some(500));
        assert_eq!(room_with("0::/other\n", &files), None);
    }

    #[test]
    fn a_container_sees_its_own_group_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "900\n"), ("memory/memory.usage_in_bytes", "100\n")];
        assert_eq!(room_with("5:cpu,cpuacct:/x\n4:memory:/docker/abc\n", &files), Some(800));
    }
}
