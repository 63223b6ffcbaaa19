//! Cut-off, altered and boastful files.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgrad::datasets::{Dataset, ImageFolder, read_array, read_arrays};

use super::arrays::{cifar, npy_of};
use super::dialects::birds;
use super::idx::idx;
use super::*;

/// Bytes that mean something to one of the formats.
const TELLING: &[u8] = b"\0\xff\"',;\t \n\r#.-09e()[]{";

/// `whole` cut off, or with a few bytes changed, added or removed.
fn altered(whole: &[u8], rng: &mut Xoshiro256PlusPlus) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    for _ in 0..rng.random_range(1..=3) {
        // Half the changes hit the header.
        let reach = if rng.random() { bytes.len().min(128) } else { bytes.len() };
        let at = rng.random_range(0..reach);
        let byte =
            if rng.random() { rng.random() } else { TELLING[rng.random_range(0..TELLING.len())] };
        match rng.random_range(0..8) {
            0 => return bytes[..at].to_vec(),
            1 => bytes.insert(at, byte),
            2 => drop(bytes.remove(at)),
            _ => bytes[at] = byte,
        }
    }
    bytes
}

/// Reads altered copies of `whole` under `name`. Each gives a one-line error or a result.
fn survives(name: &str, whole: &[u8], read: impl Fn(&Path) -> wgrad::Result<()>) {
    let files = folder(&[(name, whole)]);
    let path = files.path().join(name);
    read(&path).unwrap();
    let (mut rng, mut refused) = (Xoshiro256PlusPlus::seed_from_u64(6), 0);
    for _ in 0..if is_full() { 10_000 } else { 200 } {
        std::fs::write(&path, altered(whole, &mut rng)).unwrap();
        if let Err(error) = read(&path) {
            assert!(!error.to_string().contains('\n'), "{name}: {error}");
            refused += 1;
        }
    }
    assert!(refused > 0, "{name} was never refused");
}

/// Loads `path`, and checks that the result is one to train on.
fn load_soundly(path: &Path, device: &Device) -> wgrad::Result<()> {
    let data = datasets::load(path, LoadOptions::default(), device)?;
    let saved = serde_json::to_string(&data.preparation).unwrap();
    assert_eq!(serde_json::from_str::<Preparation>(&saved).unwrap(), data.preparation);
    let (x, y) = whole(&data.train);
    assert_eq!(x.shape()[1..], data.preparation.input_shape());
    assert!(values(&x).into_iter().chain(values(&y)).all(f32::is_finite));
    Ok(())
}

fn decode_image(path: &Path) -> wgrad::Result<()> {
    let images = ImageFolder::open(path.ancestors().nth(2).unwrap())?.size(8, 8);
    assert_eq!(images.get(0)?.input.shape(), images.input_shape());
    Ok(())
}

#[test]
fn altered_arrays_never_panic() {
    let device = cpu();
    let single = |path: &Path| read_array(path, &device)?.realize();
    survives("a.npy", &fixture_bytes("fortran.npy"), single);
    survives("a.npy", &fixture_bytes("version2.npy"), single);
    survives("a-ubyte", &idx(&[2, 3, 4]), single);
    for name in ["shapes.npz", "dtypes.safetensors"] {
        survives(name, &fixture_bytes(name), |path| read_arrays(path, &device).map(drop));
    }
    for name in ["keras.npz", "regression.safetensors"] {
        survives(name, &fixture_bytes(name), |path| load_soundly(path, &device));
    }
    survives("a.bin", &cifar(&[&[0], &[1], &[0], &[1]]), |path| load_soundly(path, &device));
}

#[test]
fn altered_tables_never_panic() {
    let (device, text) = (cpu(), birds());
    let preparation = load_text(&text, LoadOptions::default()).unwrap().preparation;
    let read = |path: &Path| {
        let prepared = preparation.inputs(path, &device);
        load_soundly(path, &device).and(prepared.map(drop))
    };
    survives("a.csv", text.as_bytes(), read);
    survives("a.csv", text.replace(',', ";").replace('.', ",").as_bytes(), read);
    survives("a.csv.gz", &gzip(text.as_bytes()), read);
    survives("a.txt", b"0 1.5 1\n1 2 0\n1 3 1\n0 4 0\n1 5 1\n", |path| load_soundly(path, &device));
}

#[test]
fn altered_images_never_panic() {
    for name in ["palette.png", "grey16.png", "turned.jpg", "progressive.jpg", "cmyk.jpg"] {
        survives("class/a.png", &fixture_bytes(&format!("images/{name}")), decode_image);
    }
}

#[test]
fn a_cut_off_file_is_never_taken_for_a_whole_one() {
    let device = cpu();
    let check = |name: &str, whole: Vec<u8>, read: &dyn Fn(&Path) -> wgrad::Result<()>| {
        let files = folder(&[(name, &whole)]);
        let path = files.path().join(name);
        for length in 0..whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert!(read(&path).is_err(), "{name} cut to {length} bytes");
        }
    };
    check("a.npy", fixture_bytes("fortran.npy"), &|path| read_array(path, &device).map(drop));
    for name in ["keras.npz", "regression.safetensors"] {
        check(name, fixture_bytes(name), &|path| load_soundly(path, &device));
    }
    check("a.csv.gz", gzip(birds().as_bytes()), &|path| load_soundly(path, &device));
    check("class/a.jpg", fixture_bytes("images/turned.jpg"), &decode_image);
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    let refused = |bytes: Vec<u8>, words: &[&str]| {
        assert_refused(read_array(folder(&[("a", bytes)]).path().join("a"), &cpu()), words);
    };
    refused(npy_of("<f8", "2000000000,", &[0; 8]), &["cut off", "16000000000", "holds 8"]);
    refused(npy_of("<f8", "3000000000,", &[]), &["at most 2147483647"]);
    refused(npy_of("<f8", "0, 3000000000", &[]), &["at most 2147483647"]);
    refused(npy_of("<f8", "4294967296, 4294967296", &[]), &["damaged"]);
    refused(npy_of("|u1", &"1,".repeat(33), &[0]), &["33 axes"]);
    refused(npy_of("|u1", &"(".repeat(5000), &[]), &["damaged"]);
    refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), &["claims 4294967295"]);
    refused(gzip(&npy_of("|u1", "2000000000,", &[])), &["256 MiB"]);

    let mut archive = fixture_bytes("keras.npz");
    let directory = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[directory + 24..][..4].copy_from_slice(&(1u32 << 30).to_le_bytes());
    let files = folder(&[("a.npz", archive)]);
    assert_refused(read_arrays(files.path().join("a.npz"), &cpu()), &["256 MiB"]);

    for (side, words) in [(10_000u16, "cannot hold"), (60_000, "134217728")] {
        let mut image = fixture_bytes("images/grey.jpg");
        let frame = image.windows(2).position(|bytes| bytes == [0xff, 0xc0]).unwrap();
        image[frame + 5..][..4].copy_from_slice(&side.to_be_bytes().repeat(2));
        assert_refused(ImageFolder::open(folder(&[("class/a.jpg", image)]).path()), &[words]);
    }
}

#[test]
fn a_gzip_bomb_meets_the_limit() {
    let mebibyte = gzip(&vec![b'\n'; 1 << 20]);
    let bomb = [gzip(birds().as_bytes()), mebibyte.repeat(300)].concat();
    assert_refused(load_text(bomb, LoadOptions::default()), &["256 MiB", "200 times"]);
    assert_refused(load_text(gzip(&vec![b'a'; 5 << 20]), LoadOptions::default()), &["4 MiB"]);
}
