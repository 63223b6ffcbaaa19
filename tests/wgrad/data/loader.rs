//! Data sets that load on demand, and passes over either kind of data set.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use wgrad::datasets::{Array, BatchSource, DataLoader, Dataset, Example, Standardization};
use wgrad::{Error, Generator};

use super::*;

/// Example `i` has the input `[i, noise]` and the target `i`.
#[derive(Clone, Default)]
struct Numbers {
    count: usize,
    loads: Arc<Mutex<Vec<usize>>>,
    fault: Option<fn(usize) -> wgrad::Result<Example>>,
}

const FAULTY: usize = 12;

fn numbers(count: usize) -> Numbers {
    Numbers { count, ..Default::default() }
}

impl Dataset for Numbers {
    fn len(&self) -> usize {
        self.count
    }

    fn get(&self, index: usize) -> wgrad::Result<Example> {
        self.loads.lock().unwrap().push(index);
        match self.fault {
            Some(fault) if index == FAULTY => fault(index),
            _ => Ok(Example::new(
                Array::new(vec![index as f32, 0.0], [2]),
                Array::scalar(index as i32),
            )),
        }
    }

    fn augment(&self, mut example: Example, mut generator: Generator) -> wgrad::Result<Example> {
        example.input.values_mut::<f32>()[1] = (generator.next_u64() >> 40) as f32;
        Ok(example)
    }
}

type Batch = wgrad::Result<(Tensor, Tensor)>;

fn targets(batches: impl Iterator<Item = Batch>) -> Vec<Vec<i32>> {
    batches.map(|batch| batch.unwrap().1.to_vec().unwrap()).collect()
}

/// The noise of each example, by its index.
fn noise(batches: impl Iterator<Item = Batch>) -> Vec<u32> {
    let inputs: Vec<_> = batches.flat_map(|batch| values(&batch.unwrap().0)).collect();
    let mut pairs: Vec<_> = inputs.chunks(2).map(|x| (x[0] as u32, x[1] as u32)).collect();
    pairs.sort();
    pairs.into_iter().map(|(_, noise)| noise).collect()
}

#[test]
fn three_threads_give_each_item_once_and_one_short_batch() {
    for device in backends() {
        let loader = DataLoader::new(numbers(22), &device).num_workers(3);
        let epoch = targets(loader.shuffled_batches(5));
        assert_eq!(epoch.iter().map(Vec::len).collect::<Vec<_>>(), [5, 5, 5, 5, 2]);
        let mut items = epoch.concat();
        assert!(!items.is_sorted());
        items.sort();
        assert!(items.into_iter().eq(0..22));
        assert!(targets(loader.batches(5)).concat().into_iter().eq(0..22));
    }
}

#[test]
fn draws_differ_between_threads_and_epochs_and_a_seed_repeats_them() {
    let two_epochs = |device: &Device, workers, batch_size| {
        device.seed(7);
        let loader = DataLoader::new(numbers(22), device).num_workers(workers);
        assert_eq!(noise(loader.batches(batch_size)), [0; 22]);
        [(); 2].map(|()| noise(loader.shuffled_batches(batch_size))).concat()
    };
    let expected = two_epochs(&cpu(), 0, 5);
    assert_eq!(expected.iter().collect::<HashSet<_>>().len(), 44);
    for device in backends() {
        assert_eq!(two_epochs(&device, 3, 5), expected);
    }
    assert_eq!(two_epochs(&cpu(), 50, 3), expected);
}

#[test]
fn a_generator_alone_gives_both_sources_one_order_that_resumes_anywhere() {
    let shuffle = Some(Generator::new(3));
    let expected = targets(DataLoader::new(numbers(22), &cpu()).epoch(5, shuffle));
    for device in backends() {
        let all = Tensor::arange(22, &device);
        let (stored, loader) =
            (TensorDataset::new(&all, &all), DataLoader::new(numbers(22), &device));
        let before = device.generator();
        for source in [&stored as &dyn BatchSource, &loader] {
            assert_eq!(targets(source.epoch(5, shuffle)), expected);
            assert_eq!(targets(source.epoch(5, shuffle).skip(3)), expected[3..]);
            assert_eq!(targets(source.epoch(5, shuffle).drop_last()), expected[..4]);
            assert_eq!(source.epoch(5, shuffle).drop_last().skip(1).len(), 3);
            assert_eq!(source.epoch(5, shuffle).skip(usize::MAX).count(), 0);
            let even = [0, 2, 4].map(|at| expected[at].clone());
            assert_eq!(targets(source.epoch(5, shuffle).step_by(2)), even);
        }
        assert_eq!(device.generator(), before);
        assert_eq!(stored.batches(5).drop_last().len(), 4);
        assert_eq!(values(&stored.batches(5).nth(4).unwrap().1), [20.0, 21.0]);
    }
}

#[test]
fn skipped_batches_are_not_loaded() {
    let data = numbers(100);
    let loader = DataLoader::new(data.clone(), &cpu()).num_workers(3);
    loader.batches(10).skip(9).for_each(drop);
    loader.batches(10).nth(9).unwrap().unwrap();
    assert_eq!(*data.loads.lock().unwrap(), (90..100).chain(90..100).collect::<Vec<_>>());
}

#[test]
fn prefetching_is_bounded_and_dropping_ends_the_threads() {
    let data = numbers(10_000);
    let loader = DataLoader::new(data.clone(), &cpu()).num_workers(3).prefetch_factor(2);
    let mut batches = loader.batches(1);
    batches.next().unwrap().unwrap();
    let most = 1 + 3 * 2;
    while data.loads.lock().unwrap().len() < most {
        std::thread::yield_now();
    }
    drop((batches, loader));
    assert_eq!(data.loads.lock().unwrap().len(), most);
    assert_eq!(Arc::strong_count(&data.loads), 1);
}

#[test]
fn a_workers_error_or_panic_reaches_the_loop_at_its_batch() {
    let faulty = |fault| DataLoader::new(Numbers { fault: Some(fault), ..numbers(22) }, &cpu());
    for workers in [0, 3] {
        let failing = faulty(|_| Err(Error::Invalid { message: "no such record".into() }));
        let batches: Vec<_> = failing.num_workers(workers).batches(5).collect();
        assert_eq!(
            batches.iter().map(Result::is_ok).collect::<Vec<_>>(),
            [true, true, false, true, true]
        );
        assert_refused(batches[2].clone(), &["no such record"]);

        let misshapen = faulty(|_| Ok(Example::new(Array::scalar(0f32), Array::scalar(0))));
        let batch = misshapen.num_workers(workers).batches(5).nth(2).unwrap();
        assert_refused(batch, &["input of example 12", "[]", "[2]"]);

        let panicking = faulty(|index| panic!("record {index} is bad")).num_workers(workers);
        let mut seen = 0;
        let run = std::panic::AssertUnwindSafe(|| panicking.batches(5).for_each(|_| seen += 1));
        let panic = std::panic::catch_unwind(run).unwrap_err();
        assert_eq!(
            (panic.downcast_ref::<String>().unwrap().as_str(), seen),
            ("record 12 is bad", 2)
        );
    }
}

#[test]
fn splits_are_seeded_and_subsets_pick_their_examples() {
    let device = cpu();
    let split = |seed| numbers(22).random_split(7, (&device, &mut Generator::new(seed))).unwrap();
    let (rest, held_out) = split(1);
    assert_eq!(held_out.indices(), split(1).1.indices());
    assert_ne!(held_out.indices(), split(2).1.indices());
    let mut all = [rest.indices(), held_out.indices()].concat();
    all.sort();
    assert!(held_out.len() == 7 && all.into_iter().eq(0..22));

    let picked = DataLoader::new(numbers(22).subset([9, 4, 6]).subset([2, 0]), &device);
    assert_eq!(targets(picked.batches(9)), [[6, 9]]);
    assert!(!noise(picked.shuffled_batches(9)).contains(&0));
    assert_mentions(panic_of(|| numbers(3).subset([3])), &["index 3", &here(0)]);
    assert_eq!(DataLoader::new(numbers(0), &device).shuffled_batches(4).count(), 0);
}

#[test]
fn a_loader_standardises_on_the_device() {
    let statistics = Standardization { mean: vec![1.0, 3.0], std: vec![2.0, 1.0] };
    let loader = DataLoader::new(numbers(2), &cpu()).standardized(&statistics);
    assert_eq!(values(&loader.batches(2).next().unwrap().unwrap().0), [-0.5, -3.0, 0.0, -3.0]);
    let misfit = loader.standardized(&Standardization { mean: vec![0.0], std: vec![1.0] });
    assert_refused(misfit.batches(2).next().unwrap(), &["1 means", "[2]"]);
}
