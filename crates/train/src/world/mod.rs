//! Data-parallel training: each process has the whole model, and a share of every batch.

mod average;
mod launch;
#[cfg_attr(not(feature = "mpi"), path = "no_link.rs")]
mod link;

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::rc::Rc;

pub use launch::Launch;
use link::Link;
use wgrad_core::{Device, Error, Generator, Result, Tensor};
use wgrad_data::{EpochBatches, Shares};
use wgrad_nn::nn::{Module, Stateful};

use crate::tensor_file::bytes_of;

/// What a rank is about to do with the others.
#[derive(Clone, Copy)]
enum Purpose {
    Average,
    Sum,
    Compare,
    Broadcast,
    #[cfg(feature = "mpi")]
    Stop,
}

#[derive(Default)]
struct Shared {
    link: Option<Link>,
    /// The examples of the latest batch that are this rank's, and all of them.
    counts: Cell<Option<[usize; 2]>>,
    /// The seed that all ranks share, while the device has one of this rank's own.
    set_aside: RefCell<Option<(Device, u64)>>,
    /// Whether the ranks' weights have been compared.
    is_checked: Cell<bool>,
    /// Kept from step to step, since fresh memory is slow to touch.
    sums: RefCell<Vec<f32>>,
}

/// The processes that train one model together. The default is this process alone.
///
/// Every rank must make the same calls on it in the same order. If one stops, by an error or
/// otherwise, the next call of the others gives `Error::RankStopped`.
#[derive(Clone, Default)]
pub struct World(Rc<Shared>);

fn hash(value: impl Hash) -> i64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish().cast_signed()
}

impl World {
    /// The ranks that `mpirun` or `srun` started, or this process alone. Call it once.
    ///
    /// With several ranks, it is an error unless the build has the feature `mpi`.
    pub fn join() -> Result<Self> {
        let link = Launch::detect().map(|_| Link::open()).transpose()?;
        if link.as_ref().is_some_and(|link| link.place()[1] == 1) {
            return Err(Error::invalid(
                "MPI does not see the other ranks: start them with the launcher of the MPI that this was built with",
            ));
        }
        Ok(Self(Rc::new(Shared { link, ..Shared::default() })))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.link.as_ref().map_or(0, |link| link.place()[0])
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.0.link.as_ref().map_or(1, |link| link.place()[1])
    }

    /// This rank's share of each of `batches`, which must be the same on all ranks.
    ///
    /// From each batch until [`Self::average`], the device draws random numbers of this rank's own.
    pub fn share(
        &self,
        batches: EpochBatches,
    ) -> impl Iterator<Item = Result<(Tensor, Tensor)>> + use<> {
        let world = self.clone();
        let mut batches = batches.share(self.rank(), self.size());
        std::iter::from_fn(move || {
            world.share_generator();
            let counts = batches.next_counts();
            let batch = batches.next()?;
            world.0.counts.set(Some(counts));
            if world.size() > 1 {
                let device = batches.device();
                let [seed, draws] = device.generator().state();
                let own_seed = Generator::from_state([seed, !(world.rank() as u64)]).next_u64();
                world.0.set_aside.replace(Some((device.clone(), seed)));
                device.set_generator(Generator::from_state([own_seed, draws]));
            }
            Some(batch)
        })
    }

    /// Gives the device back the seed that all ranks have, and returns its generator.
    ///
    /// The count of draws goes on, so shuffles are the same for any number of ranks.
    fn share_generator(&self) -> Option<Generator> {
        let (device, seed) = self.0.set_aside.take()?;
        let generator = Generator::from_state([seed, device.generator().state()[1]]);
        device.set_generator(generator);
        Some(generator)
    }

    /// The examples of the latest batch that are this rank's, and all of them.
    #[track_caller]
    pub(crate) fn counts(&self) -> [usize; 2] {
        self.0.counts.get().expect("the batches must come from `World::share`")
    }

    /// Adds up each of `values` over all ranks.
    pub fn sum<const N: usize>(&self, values: [f64; N]) -> Result<[f64; N]> {
        let (Some(link), mut sums) = (&self.0.link, values) else { return Ok(values) };
        agree(link, Purpose::Sum, N, "how many numbers to add")?;
        link.sum(&values, &mut sums);
        Ok(sums)
    }

    /// The mean over the latest batch of something, such as the loss, that is a mean over each share.
    #[track_caller]
    pub fn mean(&self, value: &Tensor) -> Result<f32> {
        let [own, all] = self.counts().map(|count| count as f64);
        self.sum([f64::from(value.item()?) * own]).map(|[sum]| (sum / all) as f32)
    }

    /// An error unless the parameters and buffers of `module` have the same bits on all ranks.
    pub fn expect_same(&self, module: &(impl Module + ?Sized)) -> Result<()> {
        self.expect_same_tensors(module.state_dict().tensors().map(|(_, x)| x.clone()))
    }

    fn expect_same_tensors(&self, tensors: impl Iterator<Item = Tensor>) -> Result<()> {
        let Some(link) = &self.0.link else { return Ok(()) };
        let hashes = tensors.map(|x| bytes_of(&x).map(hash)).collect::<Result<Vec<_>>>()?;
        agree(link, Purpose::Compare, hashes, "the weights: give all ranks the same seed")
    }

    /// On every rank, the file that rank 0 has at `path`, if it has one. Ranks need share no disk.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        let own = match (self.rank() == 0).then(|| std::fs::read(path)) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound || path.is_symlink() => {
                return Err(Error::file(path, error));
            }
            read => read.and_then(Result::ok),
        };
        let Some(link) = &self.0.link else { return Ok(own) };
        let length = own.as_ref().map_or(-1, |bytes| bytes.len() as i64);
        let [_, length] = link.handshake(Purpose::Broadcast, length)?;
        Ok(usize::try_from(length).ok().map(|length| {
            let mut bytes = own.unwrap_or_else(|| vec![0; length]);
            link.broadcast(&mut bytes);
            bytes
        }))
    }

    /// [`Self::read_file`] as a path, which on the other ranks is that of a temporary copy.
    pub(crate) fn local_copy(&self, path: &Path) -> Result<Option<Box<dyn AsRef<Path>>>> {
        let own = || Box::new(path.to_owned()) as Box<dyn AsRef<Path>>;
        if self.size() == 1 {
            return Ok(path.symlink_metadata().is_ok().then(own));
        }
        let Some(bytes) = self.read_file(path)? else { return Ok(None) };
        if self.rank() == 0 {
            return Ok(Some(own()));
        }
        let copy = tempfile::NamedTempFile::new()
            .and_then(|mut file| file.write_all(&bytes).map(|()| file));
        Ok(Some(Box::new(copy.map_err(|error| Error::file(&std::env::temp_dir(), error))?)))
    }

    /// Tells the others that this rank has met `error`. Returns whether it is the one to report it:
    /// the lowest of those that failed by themselves.
    pub fn should_report(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        let is_own = !matches!(error.downcast_ref(), Some(Error::RankStopped));
        is_own && self.0.link.as_ref().is_none_or(Link::announce_failure)
    }
}

/// A handshake, and an error unless all ranks have the same `value`.
fn agree(link: &Link, purpose: Purpose, value: impl Hash, what: &str) -> Result<()> {
    let [least, greatest] = link.handshake(purpose, hash(value))?;
    if least == greatest {
        Ok(())
    } else {
        Err(Error::invalid(format!("the ranks disagree on {what}")))
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
