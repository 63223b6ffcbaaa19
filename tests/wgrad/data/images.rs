//! Folders of PNG and JPEG files.

use wgrad::datasets::{Array, DataLoader, Dataset, ImageFolder};

use super::*;

/// A folder with a fixture image under each name.
fn pictures(files: &[(&str, &str)]) -> TempDir {
    let copy = |&(name, image): &(&str, &str)| {
        (name.to_owned(), fixture_bytes(&format!("images/{image}")))
    };
    folder(&files.iter().map(copy).collect::<Vec<_>>())
}

fn decoded(image: &str, adjust: impl Fn(ImageFolder) -> ImageFolder) -> Array {
    let files = pictures(&[("class/a.png", image)]);
    adjust(ImageFolder::open(files.path()).unwrap()).get(0).unwrap().input
}

#[track_caller]
fn assert_levels(image: &Array, level_at: impl Fn(usize) -> u8) {
    for (at, &level) in image.values::<u8>().iter().enumerate() {
        // JPEG rounds twice on the way through its own colours.
        assert!(level.abs_diff(level_at(at)) <= 2, "element {at} is {level}, not {}", level_at(at));
    }
}

#[test]
fn every_mode_gives_the_same_bytes() {
    let formats = ["rgb.png", "rgb.jpg", "rgb.bmp", "rgb.gif", "rgb.ppm", "rgb.tiff", "rgb.webp"];
    for image in formats.into_iter().chain(["progressive.jpg", "cmyk.jpg", "palette.png"]) {
        let pixels = decoded(image, |folder| folder);
        assert_eq!(pixels.shape(), [3, 8, 8], "{image}");
        assert_levels(&pixels, |at| [200, 100, 0][at / 64]);
    }
    for image in ["grey.png", "grey.jpg", "grey16.png"] {
        assert_eq!(decoded(image, |folder| folder), Array::new(vec![200u8; 64], [1, 8, 8]));
        let coloured = decoded(image, |folder| folder.channels(3));
        assert_eq!(coloured, Array::new(vec![200u8; 192], [3, 8, 8]));
    }
}

#[test]
fn images_are_turned_upright_and_their_middle_is_scaled() {
    let turned = decoded("turned.jpg", |folder| folder);
    assert_eq!(turned.shape(), [1, 32, 16]);
    assert_levels(&turned, |at| if at / 16 < 16 { 255 } else { 0 });
    let middle = decoded("halves.png", |folder| folder.size(16, 4));
    assert_levels(&middle, |at| if at % 4 < 2 { 255 } else { 0 });
    // Bilinear weights of 1, 3, 3 and 1 eighths reach across the edge.
    let halved = decoded("halves.png", |folder| folder.size(8, 8));
    assert_levels(&halved, |at| [255, 255, 255, 223, 32, 0, 0, 0][at % 8]);
}

#[test]
fn classes_are_sorted_and_other_files_are_ignored() {
    let files = pictures(&[
        ("zebra/1.PNG", "grey16.png"),
        ("zebra/more/2.jpeg", "turned.jpg"),
        ("ant/1.webp", "rgb.png"),
        ("ant/._1.jpg", "../wide.npy"),
        ("ant/Thumbs.db", "../wide.npy"),
        (".ipynb_checkpoints/1.png", "rgb.png"),
        ("notes/read.txt", "../wide.npy"),
        ("cover.png", "rgb.png"),
    ]);
    #[cfg(unix)]
    std::os::unix::fs::symlink(files.path().join("ant"), files.path().join("ant/loop")).unwrap();
    let images = ImageFolder::open(files.path()).unwrap();
    assert_eq!(images.classes(), ["ant", "zebra"]);
    assert_eq!(images.input_shape(), [3, 8, 8]);
    for device in backends() {
        let (x, y) = DataLoader::new(images.clone(), &device).batches(9).next().unwrap().unwrap();
        assert_eq!((x.shape(), values(&y)), (&[3, 3, 8, 8][..], vec![0.0, 1.0, 1.0]));
        assert_eq!(values(&x.narrow(0, 0, 2).mean([2, 3])), [200., 100., 0., 200., 200., 200.]);
    }
}

const TRAIN: [(&str, &str); 4] = [
    ("train/cat/1.png", "rgb.png"),
    ("train/cat/2.png", "alpha.png"),
    ("train/dog/1.png", "halves.png"),
    ("train/dog/2.png", "grey.png"),
];

#[test]
fn a_split_folder_loads_and_new_images_are_prepared_alike() {
    let held_out = [("Val/dog/a.jpg", "turned.jpg"), ("Val/dog/b.png", "grey.png")];
    let files = pictures(&[&TRAIN[..], &held_out].concat());
    let data = loaded(files.path(), LoadOptions::default().image_size(4, 6));
    assert_eq!((sizes(&data), data.preparation.input_shape()), ([3, 1, 2], vec![3, 4, 6]));
    let (x, y) = whole(&data.test);
    assert_eq!(values(&y), [1.0, 1.0]);
    let new = data.preparation.inputs(files.path().join("Val"), &cpu()).unwrap();
    assert_eq!(new.files, held_out.map(|(name, _)| files.path().join(name)));
    assert_eq!(bits(&new.inputs), bits(&x));
    assert_eq!(bits(&prepared(&data, fixture("images/grey.png"))), bits(&x.select(0, 1)));
    assert_eq!(sizes(&loaded(files.path().join("train"), LoadOptions::default())), [2, 1, 1]);
}

#[test]
fn a_class_named_train_is_not_a_split() {
    let files = pictures(
        &["car/1.png", "car/2.png", "train/1.png", "train/2.png"].map(|name| (name, "rgb.png")),
    );
    let data = loaded(files.path(), LoadOptions::default());
    assert_eq!(data.preparation.classes().unwrap(), ["car", "train"]);
}

#[test]
fn a_wrong_image_folder_is_an_error_that_names_the_cause() {
    let load = |more: (&str, &str)| {
        let files = pictures(&[&TRAIN[..], &[more]].concat());
        datasets::load(files.path(), LoadOptions::default(), &cpu())
    };
    assert_refused(load(("test/Cat/1.png", "rgb.png")), &["\"Cat\"", "\"cat\", \"dog\""]);
    assert_refused(load(("test/cat/bad.png", "../wide.npy")), &["bad.png", "not a whole PNG"]);
    assert_refused(load(("test/1.png", "rgb.png")), &["test", "subfolder"]);
    let huge = LoadOptions::default().image_size(1 << 20, 1 << 20);
    assert_refused(datasets::load(pictures(&TRAIN).path(), huge, &cpu()), &["smaller image size"]);
}

/// A PNG file of one row, with this bit depth and colour type, and these chunks before its pixels.
fn png(width: u8, [depth, colour]: [u8; 2], chunks: &[(&str, &[u8])], row: &[u8]) -> Vec<u8> {
    let mut pixels = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    pixels.write_all(&[&[0], row].concat()).unwrap();
    let (header, pixels) =
        ([0, 0, 0, width, 0, 0, 0, 1, depth, colour, 0, 0, 0], pixels.finish().unwrap());
    let mut file = b"\x89PNG\r\n\x1a\n".to_vec();
    for (kind, data) in
        [&[("IHDR", &header[..])], chunks, &[("IDAT", &pixels), ("IEND", &[])]].concat()
    {
        let (body, mut crc) = ([kind.as_bytes(), data].concat(), flate2::Crc::new());
        crc.update(&body);
        file.extend(
            [&(data.len() as u32).to_be_bytes(), &body[..], &crc.sum().to_be_bytes()].concat(),
        );
    }
    file
}

fn opened(file: &[u8]) -> (TempDir, ImageFolder) {
    let files = folder(&[("class/a.png", file)]);
    let images = ImageFolder::open(files.path()).unwrap();
    (files, images)
}

#[test]
fn a_transparent_image_is_laid_on_a_ground_that_shows_it() {
    let palette: [(&str, &[u8]); 2] = [("PLTE", &[0; 6]), ("tRNS", &[0, 255])];
    let cases: [(Vec<u8>, [u8; 3]); 6] = [
        (png(3, [8, 6], &[], &[0, 0, 0, 255, 0, 0, 0, 0, 0, 0, 0, 51]), [0, 255, 204]),
        (png(3, [8, 4], &[], &[0, 255, 0, 0, 0, 51]), [0, 255, 204]),
        (png(3, [8, 4], &[], &[255, 255, 255, 0, 255, 51]), [255, 0, 51]),
        (png(3, [8, 4], &[], &[255, 255, 9, 0, 0, 255]), [255, 128, 0]),
        (png(3, [8, 4], &[], &[90, 255, 90, 0, 90, 0]), [90, 255, 255]),
        (png(3, [8, 3], &palette, &[1, 0, 1]), [0, 255, 0]),
    ];
    for (file, expected) in cases {
        let (_files, images) = opened(&file);
        assert_eq!(images.channels(1).get(0).unwrap().input.values::<u8>(), expected);
    }
}

#[test]
fn sixteen_bits_are_kept() {
    let tiff = |levels: [u16; 2]| {
        let image = image::ImageBuffer::<image::Luma<u16>, _>::from_raw(2, 1, levels.to_vec());
        let mut file = std::io::Cursor::new(Vec::new());
        image.unwrap().write_to(&mut file, image::ImageFormat::Tiff).unwrap();
        file.into_inner()
    };
    let formats: [&dyn Fn(u8, u8) -> Vec<u8>; 4] = [
        &|a, b| png(2, [16, 0], &[], &[0, a, 0, b]),
        &|a, b| png(2, [16, 2], &[], &[[0, a].repeat(3), [0, b].repeat(3)].concat()),
        &|a, b| [b"P5 2 1 65535\n", &[0, a, 0, b][..]].concat(),
        &|a, b| tiff([a.into(), b.into()]),
    ];
    for file in formats {
        let names = ["a/1.png", "a/2.png", "a/3.png", "b/1.png", "b/2.png", "b/3.png"];
        let files =
            names.map(|name| (name, if name < "b" { file(20, 100) } else { file(100, 20) }));
        let files = folder(&files);
        let data = loaded(files.path(), LoadOptions::default());
        assert_close(&whole(&data.train).0.abs().amin(..), &[1.0], 1e-6);
        let new = prepared(&data, files.path().join("a/1.png"));
        assert_close(&new.select(1, 0), &[-1.0, 1.0], 1e-6);

        let (_files, images) = opened(&file(20, 100));
        let levels = images.get(0).unwrap().input;
        assert_eq!(levels.values::<f32>()[..2], [20.0 / 257.0, 100.0 / 257.0]);
        assert_eq!(images.bits(8).get(0).unwrap().input.values::<u8>()[..2], [0, 0]);
    }
}

#[test]
fn what_is_done_to_images_is_said() {
    let more = [("train/dog/scan.dcm", "rgb.png")];
    let notes = loaded(pictures(&[&TRAIN[..], &more].concat()).path(), Default::default()).notes;
    assert_mentions(notes.concat(), &["scan.dcm", "transparency", "cut to their middle: 1"]);

    let grey =
        pictures(&["a/1.png", "a/2.png", "b/1.png", "b/2.png"].map(|name| (name, "grey.png")));
    let data = loaded(grey.path(), LoadOptions::default());
    assert!(!data.notes.concat().contains("images"));
    let new = folder(&[("deep.png", png(1, [16, 2], &[], &[0, 1, 0, 2, 0, 3]))]);
    let notes = data.preparation.inputs(new.path(), &cpu()).unwrap().notes;
    assert_mentions(notes.concat(), &["16 bits become 8", "become grey", "deep.png"]);
}

#[test]
fn folders_with_the_same_classes_are_parts_or_an_error() {
    let load = |parts: &[&str]| {
        let names = ["cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"];
        let paths = parts.iter().flat_map(|part| names.map(|name| format!("{part}/{name}")));
        let files: Vec<_> = paths.map(|path| (path, fixture_bytes("images/grey.png"))).collect();
        datasets::load(folder(&files).path(), LoadOptions::default(), &cpu())
    };
    let cases: [(&[&str], _); 4] = [
        (&["training_set", "test_set"], [3, 1, 4]),
        (&["Train", "validation_set", "Test Data"], [4, 4, 4]),
        (&["seg_train/seg_train", "seg_test/seg_test", "seg_pred"], [3, 1, 4]),
        (&["train", "test_set"], [3, 1, 4]),
    ];
    for (parts, expected) in cases {
        let data = load(parts).unwrap();
        assert_eq!(data.preparation.classes().unwrap(), ["cat", "dog"]);
        assert_eq!(sizes(&data), expected);
        assert_eq!(data.notes.concat().contains("seg_pred"), parts.contains(&"seg_pred"));
    }
    assert_refused(load(&["lernen", "pruefen"]), &["\"lernen\"", "\"cat\", \"dog\"", "parts"]);
}
