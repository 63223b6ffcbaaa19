//! Averaging gradients and running statistics over the ranks.

use wgrad_core::composite::untaped;
use wgrad_core::{Buffer, DType, Gradients, Param, Result, Tensor, realize};
use wgrad_nn::nn::Module;

use super::{Link, Purpose, World, agree};

/// A gradient of this many elements is a bucket by itself, which spares it a copy. The rest share one.
const OWN_BUCKET: usize = 256 << 10;

/// Filters lie channels-last, and so do their gradients. Sent that way, they need no reordering.
fn as_stored(x: Tensor) -> Tensor {
    if x.ndim() == 4 { x.permute([0, 2, 3, 1]) } else { x }
}

fn as_seen(x: Tensor) -> Tensor {
    if x.ndim() == 4 { x.permute([0, 3, 1, 2]) } else { x }
}

/// The elements of all `tensors`, end to end.
fn flat<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    for x in tensors {
        if all.is_empty() { all = x.to_vec()? } else { all.extend(x.to_vec::<f32>()?) }
    }
    Ok(all)
}

/// Cuts `values` into tensors like `tensors`.
fn unflat<'a>(
    mut values: &[f32],
    tensors: impl Iterator<Item = &'a Tensor>,
) -> impl Iterator<Item = Tensor> {
    tensors.map(move |like| {
        let own;
        (own, values) = values.split_at(like.numel());
        Tensor::from_slice(own, like.shape(), like.device())
    })
}

impl World {
    /// The gradients of the whole batch, from those of a mean loss over this rank's share of it.
    ///
    /// Call it once for each batch of [`Self::share`]. It also averages the f32 buffers of `module`,
    /// such as running statistics, so that they stay the same on all ranks.
    #[track_caller]
    pub fn average(
        &self,
        module: &(impl Module + ?Sized),
        mut gradients: Gradients,
    ) -> Result<Gradients> {
        let Some(link) = &self.0.link else { return Ok(gradients) };
        let _scope = untaped();
        let [own, all] = self.counts();
        let params = module.parameters();
        let generator = self.share_generator().map(|generator| generator.state());
        if !self.0.is_checked.replace(true) {
            self.expect_same_tensors(params.iter().map(Param::value))?;
        }
        let weighted = |param: Param| {
            let gradient = gradients.remove(&param)?;
            Some((
                param,
                as_stored(if own == 0 {
                    gradient.zeros_like()
                } else {
                    gradient * (own as f32 / all as f32)
                }),
            ))
        };
        let shares: Vec<_> = params.into_iter().filter_map(weighted).collect();
        assert!(
            gradients.iter().next().is_none(),
            "average: some gradients are not of the module's parameters"
        );
        let buffers = module.named_buffers().into_iter().map(|(_, buffer)| buffer);
        let buffers: Vec<_> =
            buffers.filter(|buffer| buffer.value().dtype() == DType::F32).collect();
        let mut small: Vec<_> = buffers.iter().map(Buffer::value).collect();
        // One rank's overflow skips the step on all.
        small.extend(gradients.skip_condition().map(Tensor::float));
        realize(&shares.iter().map(|(_, x)| x).chain(&small).collect::<Vec<_>>())?;

        // Whatever can fail comes before the handshake, after which the others count on this rank.
        let (large, rest): (Vec<_>, Vec<_>) =
            shares.iter().partition(|(_, x)| x.numel() >= OWN_BUCKET);
        let buckets: Vec<_> = large.chunks(1).chain([&rest[..]]).collect();
        let values = buckets.iter().map(|bucket| flat(bucket.iter().map(|(_, x)| x)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let statistics = flat(small.iter())?;
        let sizes: Vec<_> = values.iter().chain([&statistics]).map(Vec::len).collect();
        let what = "the batch, the random generator, or which parameters have gradients";
        agree(link, Purpose::Average, (all, generator, sizes), what)?;

        let mut sums = self.0.sums.borrow_mut();
        for (bucket, values) in buckets.iter().zip(values) {
            let room = sums.len().max(values.len());
            sums.resize(room, 0.0);
            link.sum(&values, &mut sums[..values.len()]);
            for ((param, _), sum) in bucket.iter().zip(unflat(&sums, bucket.iter().map(|(_, x)| x)))
            {
                gradients.insert(param, &as_seen(sum));
            }
        }
        let means = exact_means(link, &statistics, [own, all]);
        let mut means = unflat(&means, small.iter());
        buffers.iter().zip(&mut means).for_each(|(buffer, mean)| buffer.set(&mean));
        Ok(means.fold(gradients, |gradients, overflows| gradients.skip_if(&overflows.gt(0))))
    }
}

/// Weighted means in f64, which leave a value that all ranks share exactly as it is.
fn exact_means(link: &Link, values: &[f32], [own, all]: [usize; 2]) -> Vec<f32> {
    let weighted = |&x: &f32| if own == 0 { 0.0 } else { f64::from(x) * own as f64 };
    let values: Vec<_> = values.iter().map(weighted).collect();
    let mut sums = vec![0.0; values.len()];
    link.sum(&values, &mut sums);
    sums.into_iter().map(|sum| (sum / all as f64) as f32).collect()
}
