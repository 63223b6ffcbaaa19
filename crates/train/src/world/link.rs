//! The collectives of MPI, made safe against a rank that stops.
//!
//! Each exchange starts with a handshake in which every rank says what it is about to do. A rank
//! that has failed or is leaving answers it too, so the others get an error and never wait for it.

use mpi::collective::SystemOperation;
use mpi::datatype::Equivalence;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use wgrad_core::{Error, Result};

use super::Purpose;

/// The elements of one call, whose count is a C `int`.
const MOST_ELEMENTS: usize = 1 << 28;

pub(super) struct Link(Universe);

impl Link {
    pub fn open() -> Result<Self> {
        let started = mpi::initialize_with_threading(mpi::Threading::Funneled);
        started
            .map(|(universe, _)| Self(universe))
            .ok_or_else(|| Error::invalid("MPI has been started already: join the world once"))
    }

    /// This rank, and the number of ranks.
    pub fn place(&self) -> [usize; 2] {
        [self.0.world().rank(), self.0.world().size()].map(|number| number as usize)
    }

    /// The least and the greatest of each number over all ranks.
    fn ranges<const N: usize>(&self, numbers: [i64; N]) -> [[i64; 2]; N] {
        let own = numbers.map(|number| [!number, number]);
        let mut all = [[0; 2]; N];
        self.0.world().all_reduce_into(
            own.as_flattened(),
            all.as_flattened_mut(),
            SystemOperation::max(),
        );
        all.map(|[least, greatest]| [!least, greatest])
    }

    /// The least and the greatest `token`, if all ranks have this purpose.
    pub fn handshake(&self, purpose: Purpose, token: i64) -> Result<[i64; 2]> {
        match self.ranges([purpose as i64, token, i64::MAX]) {
            [[least, greatest], tokens, _] if least == greatest => Ok(tokens),
            [[_, greatest], ..] if greatest == Purpose::Stop as i64 => Err(Error::RankStopped),
            _ => Err(Error::invalid("the ranks do not all call the same things in the same order")),
        }
    }

    /// Tells the others that this rank has failed. Returns whether no lower one says so too.
    pub fn announce_failure(&self) -> bool {
        let rank = self.place()[0] as i64;
        self.ranges([Purpose::Stop as i64, 0, rank])[2][0] == rank
    }

    /// Adds `values` up over all ranks, into `sums`.
    pub fn sum<T: Equivalence>(&self, values: &[T], sums: &mut [T]) {
        for (values, sums) in values.chunks(MOST_ELEMENTS).zip(sums.chunks_mut(MOST_ELEMENTS)) {
            self.0.world().all_reduce_into(values, sums, SystemOperation::sum());
        }
    }

    /// Gives every rank the bytes of the first.
    pub fn broadcast(&self, bytes: &mut [u8]) {
        for part in bytes.chunks_mut(MOST_ELEMENTS) {
            self.0.world().process_at_rank(0).broadcast_into(part);
        }
    }
}

impl Drop for Link {
    /// MPI can only end on all ranks together.
    fn drop(&mut self) {
        while self.handshake(Purpose::Stop, 0).is_err() {}
    }
}
