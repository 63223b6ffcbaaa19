//! Random changes to a batch, drawn for each sample on its device.

use std::str::FromStr;

use wgrad_core::{DType, Error, Result, Tensor};

/// A length in pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reach {
    Pixels(f32),
    /// This share of the image's shorter side.
    Share(f32),
}

impl Reach {
    const NONE: Self = Self::Pixels(0.0);

    fn pixels(self, side: usize) -> f32 {
        match self {
            Self::Pixels(pixels) => pixels,
            Self::Share(share) => share * side as f32,
        }
    }
}

/// The longest shift or crop. Positions are f32, which has no fractions left far beyond it.
const MOST_PIXELS: f32 = 65_536.0;

/// Random changes to training inputs. Each sample gets its own, from the device's generator.
///
/// What moves in from beyond the border repeats the nearest pixel, which suits images however they
/// were standardised; [`Self::fill`] gives a constant instead. With no strength, nothing changes.
///
/// It also parses from a list such as `shift,flip` or `shift=2,rotation=10,noise=0.1`. A bare name
/// is mild: `shift` is a sixteenth of the shorter side, `crop` an eighth (rounded up), `scale` 0.1,
/// `rotation` 10, `flip` 0.5 and `noise` 0.1.
///
/// ```
/// # use wgrad::prelude::*;
/// let (train, _) = datasets::digits(&wgrad::device("cpu")?)?;
/// let augmentation = datasets::Augmentation::new().shift(1.0).rotation(10.0);
/// for (x, _) in train.shuffled_batches(512) {
///     assert_eq!(augmentation.apply(&x).shape(), x.shape());
/// }
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Augmentation {
    shift: Reach,
    crop: Reach,
    scale: f32,
    rotation: f32,
    flip: f32,
    noise: f32,
    fill: Option<f32>,
}

impl Default for Augmentation {
    fn default() -> Self {
        Self::new()
    }
}

impl Augmentation {
    /// One that changes nothing yet.
    pub fn new() -> Self {
        let (shift, crop) = (Reach::NONE, Reach::NONE);
        Self { shift, crop, scale: 0.0, rotation: 0.0, flip: 0.0, noise: 0.0, fill: None }
    }

    /// Moves each image by up to this many pixels along each axis, fractions included.
    #[track_caller]
    pub fn shift(self, pixels: f32) -> Self {
        self.with("shift", pixels)
    }

    /// Pads by this many pixels and cuts the old size out anywhere, as torchvision's `RandomCrop`.
    /// That is a shift by whole pixels, which does not blur.
    #[track_caller]
    pub fn crop(self, padding: usize) -> Self {
        self.with("crop", padding as f32)
    }

    /// Magnifies about the centre, by a factor from `1 - spread` to `1 + spread`.
    #[track_caller]
    pub fn scale(self, spread: f32) -> Self {
        self.with("scale", spread)
    }

    /// Turns about the centre, by up to this many degrees either way.
    #[track_caller]
    pub fn rotation(self, degrees: f32) -> Self {
        self.with("rotation", degrees)
    }

    /// Swaps left and right with this probability.
    #[track_caller]
    pub fn flip(self, probability: f32) -> Self {
        self.with("flip", probability)
    }

    /// Adds normal noise of this standard deviation. Alone, it works on inputs of any shape.
    #[track_caller]
    pub fn noise(self, deviation: f32) -> Self {
        self.with("noise", deviation)
    }

    /// The value beyond the border. In standardised images, black is `-mean / std` and not 0.
    #[track_caller]
    pub fn fill(self, value: f32) -> Self {
        self.with("fill", value)
    }

    #[track_caller]
    fn with(mut self, name: &str, value: f32) -> Self {
        match self.set(name, Some(value)) {
            Ok(()) => self,
            Err(problem) => panic!("Augmentation: {problem}"),
        }
    }

    /// Sets `name` to the `given` value, or else to its mild one.
    fn set(&mut self, name: &str, given: Option<f32>) -> Result<(), String> {
        let value = given.unwrap_or(0.0);
        let up_to = |most: f32| (0.0..=most).contains(&value);
        let (is_valid, rule) = match name {
            "shift" => {
                self.shift = given.map_or(Reach::Share(1.0 / 16.0), Reach::Pixels);
                (up_to(MOST_PIXELS), "from 0 to 65536 pixels")
            }
            "crop" => {
                self.crop = given.map_or(Reach::Share(1.0 / 8.0), Reach::Pixels);
                (up_to(MOST_PIXELS) && value.fract() == 0.0, "from 0 to 65536 whole pixels")
            }
            "scale" => {
                self.scale = given.unwrap_or(0.1);
                ((0.0..1.0).contains(&value), "at least 0 and below 1")
            }
            "rotation" => {
                self.rotation = given.unwrap_or(10.0);
                (up_to(180.0), "from 0 to 180 degrees")
            }
            "flip" => {
                self.flip = given.unwrap_or(0.5);
                (up_to(1.0), "a probability from 0 to 1")
            }
            "noise" => {
                self.noise = given.unwrap_or(0.1);
                (up_to(f32::MAX), "finite and at least 0")
            }
            "fill" => {
                self.fill = Some(given.ok_or("fill needs a value, as in fill=0")?);
                (value.is_finite(), "finite")
            }
            _ => {
                let names = "shift, scale, rotation, flip, crop, noise or fill";
                return Err(format!("unknown augmentation {name:?}: expected {names}"));
            }
        };
        if is_valid { Ok(()) } else { Err(format!("{name} is {value}, but must be {rule}")) }
    }

    /// Whether pixels may land between pixels.
    fn interpolates(&self) -> bool {
        self.shift != Reach::NONE || self.scale > 0.0 || self.rotation > 0.0
    }

    fn moves_pixels(&self) -> bool {
        self.interpolates() || self.crop != Reach::NONE || self.flip > 0.0
    }

    /// An error if [`Self::apply`] would refuse batches of examples of this shape.
    pub fn check(&self, example_shape: &[usize]) -> Result<()> {
        if self.moves_pixels() && example_shape.len() != 3 {
            return Err(Error::invalid(format!(
                "examples of shape {example_shape:?} are no [channels, height, width] images, so noise is their only augmentation"
            )));
        }
        Ok(())
    }

    /// A changed copy of `[images, channels, height, width]`, in f32. Interpolation is bilinear.
    #[track_caller]
    pub fn apply(&self, inputs: &Tensor) -> Tensor {
        if let Err(problem) = self.check(inputs.shape().get(1..).unwrap_or_default()) {
            panic!("Augmentation: {problem}");
        }
        let mut changed = inputs.float();
        if self.moves_pixels() && inputs.numel() > 0 {
            let [rows, columns] = self.sources(inputs);
            changed = match self.interpolates() {
                true => self.between_pixels(&changed, &rows, &columns),
                false => self.at_pixels(&changed, &rows, &columns),
            };
        }
        if self.noise > 0.0 {
            changed += Tensor::randn(inputs.shape(), inputs.device()) * self.noise;
        }
        changed
    }

    /// The row and the column that each pixel comes from. All is in pixels, so turning cannot shear.
    fn sources(&self, images: &Tensor) -> [Tensor; 2] {
        let (device, height, width) = (images.device(), images.size(2), images.size(3));
        let each_image = [images.size(0), 1, 1, 1];
        let within = |reach: f32| Tensor::uniform(each_image, -reach, reach, device);
        let centre = |count: usize| (count as f32 - 1.0) / 2.0;
        let from_centre = |shape: [usize; 2]| {
            let count = shape[0] * shape[1];
            let mut position = Tensor::arange(count, device).reshape(shape) - centre(count);
            if self.crop != Reach::NONE {
                let padding = self.crop.pixels(height.min(width)).ceil() as i32;
                position += Tensor::randint(each_image, -padding, padding + 1, device);
            }
            if self.shift != Reach::NONE {
                position += within(self.shift.pixels(height.min(width)));
            }
            position
        };
        let (mut y, mut x) = (from_centre([height, 1]), from_centre([1, width]));
        if self.rotation > 0.0 {
            let angle = within(self.rotation.to_radians());
            let (sin, cos) = (angle.sin(), angle.cos());
            (y, x) = (&y * &cos + &x * &sin, &x * &cos - &y * &sin);
        }
        if self.scale > 0.0 {
            let shrinking = 1.0 / (within(self.scale) + 1.0);
            (y, x) = (y * &shrinking, x * &shrinking);
        }
        if self.flip > 0.0 {
            x *= Tensor::bernoulli(each_image, self.flip, device).if_else(-1.0, 1.0);
        }
        [y + centre(height), x + centre(width)]
    }

    /// The values at positions that are whole numbers.
    fn at_pixels(&self, images: &Tensor, rows: &Tensor, columns: &Tensor) -> Tensor {
        let (height, width) = (images.size(2), images.size(3));
        let nearest_row = rows.clamp(0, height as f32 - 1.0);
        let nearest_column = columns.clamp(0, width as f32 - 1.0);
        let index = nearest_row.cast(DType::I32) * width as i32 + nearest_column.cast(DType::I32);
        let index = index.expand(images.shape()).flatten(2);
        let values = images.flatten(2).gather(2, &index).reshape(images.shape());
        match self.fill {
            Some(fill) => {
                nearest_row.eq(rows).logical_and(nearest_column.eq(columns)).if_else(values, fill)
            }
            None => values,
        }
    }

    fn between_pixels(&self, images: &Tensor, rows: &Tensor, columns: &Tensor) -> Tensor {
        let (top, left) = (rows.floor(), columns.floor());
        let (right, across) = (&left + 1.0, columns - &left);
        let along = |row: &Tensor| {
            self.at_pixels(images, row, &left).lerp(self.at_pixels(images, row, &right), &across)
        };
        along(&top).lerp(along(&(&top + 1.0)), rows - &top)
    }
}

impl FromStr for Augmentation {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let (mut augmentation, mut seen) = (Self::new(), Vec::new());
        for item in list.split(',') {
            let (name, text) = match item.split_once('=') {
                Some((name, text)) => (name.trim(), Some(text.trim())),
                None => (item.trim(), None),
            };
            if seen.contains(&name) {
                return Err(Error::invalid(format!("{name} is given twice")));
            }
            seen.push(name);
            let number = |text: &str| {
                text.parse()
                    .map_err(|_| Error::invalid(format!("{name} is {text:?}, not a number")))
            };
            augmentation.set(name, text.map(number).transpose()?).map_err(Error::invalid)?;
        }
        Ok(augmentation)
    }
}
