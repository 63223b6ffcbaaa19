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
    for image in
        formats.into_iter().chain(["progressive.jpg", "cmyk.jpg", "palette.png", "alpha.png"])
    {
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
