//! What a launcher such as `mpirun` tells the processes that it starts.

/// This process's place in a job of several.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Its number in the whole job.
    pub rank: usize,
    /// Its number among those on this machine.
    pub local_rank: usize,
    local_size: usize,
}

fn first_of(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Slurm lists the counts of all nodes, with `2(x3),1` for 2, 2, 2 and 1.
fn tasks_on_node(counts: &str, node: usize) -> Option<usize> {
    let mut each = counts.split(',').flat_map(|run| {
        let (tasks, nodes) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        std::iter::repeat_n(tasks, nodes.parse().unwrap_or(1))
    });
    each.nth(node)?.parse().ok()
}

impl Launch {
    /// From the variables of Open MPI, of MPICH's launcher, or of `srun` with PMI or PMIx.
    pub fn detect() -> Option<Self> {
        let rank = first_of(&["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"])?;
        let size = first_of(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]);
        let local_rank =
            first_of(&["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"]);
        let local_size =
            first_of(&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"]).or_else(|| {
                let counts = std::env::var("SLURM_STEP_TASKS_PER_NODE").ok()?;
                tasks_on_node(&counts, first_of(&["SLURM_NODEID"])?)
            });
        (size != Some(1)).then_some(Self {
            rank,
            local_rank: local_rank.unwrap_or(0),
            local_size: local_size.unwrap_or(1),
        })
    }

    /// The cores that it is bound to, but no more than its part of the machine's.
    pub fn threads(self) -> usize {
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        #[cfg(unix)]
        // SAFETY: it only reads a setting of the system.
        let all = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) })
            .unwrap_or(allowed);
        #[cfg(not(unix))]
        let all = allowed;
        (all / self.local_size.max(1)).clamp(1, allowed)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurm_counts_give_each_node_its_own() {
        let found = [0, 1, 2, 3, 4, 5].map(|node| super::tasks_on_node("12(x2),1,3(x2)", node));
        assert_eq!(found, [Some(12), Some(12), Some(1), Some(3), Some(3), None]);
    }
}
