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
/// # let device = wgrad::device("cpu")?;
/// let augmentation = datasets::Augmentation::new().crop(4).flip(0.5);
/// let images = Tensor::rand([8, 3, 32, 32], &device);
/// assert_eq!(augmentation.apply(&images).shape(), images.shape());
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
        let shift = Reach::NONE;
        let crop = Reach::NONE;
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
            changed = self.warp(&changed, &self.draw_maps(inputs));
        }
        if self.noise > 0.0 {
            changed += Tensor::randn(inputs.shape(), inputs.device()) * self.noise;
        }
        changed
    }

    /// For each image, the `[2, 3]` affine map from a pixel to the row and column that it comes from.
    ///
    /// Both count from the centre, in pixels, so turning cannot shear.
    fn draw_maps(&self, images: &Tensor) -> Tensor {
        let device = images.device();
        let count = images.size(0);
        let side = images.size(2).min(images.size(3));
        let within = |reach: f32| Tensor::uniform([count], -reach, reach, device);
        let padding = self.crop.pixels(side).ceil() as i32;
        let offset = || {
            within(self.shift.pixels(side))
                + Tensor::randint([count], -padding, padding + 1, device)
        };
        let down = offset();
        let right = offset();
        let angle = within(self.rotation.to_radians());
        let factor = within(self.scale) + 1.0;
        let sin = angle.sin() / &factor;
        let cos = angle.cos() / &factor;
        let mirror = Tensor::bernoulli([count], self.flip, device).if_else(-1.0, 1.0);
        let row = |by_row: Tensor, by_column: Tensor| {
            let shift = &by_row * &down + &by_column * &right;
            [by_row, by_column, shift]
        };
        let entries = [row(cos.clone(), sin.clone()), row(-sin * &mirror, cos * &mirror)];
        Tensor::stack(entries.as_flattened(), 1).reshape([count, 2, 3])
    }

    fn warp(&self, images: &Tensor, maps: &Tensor) -> Tensor {
        // With a frame of the fill, repeating the edge fills.
        let source = self.fill.map_or(images.clone(), |fill| images.pad(&[[1, 1]; 2], fill));
        let height = source.size(2);
        let width = source.size(3);
        let centre = |count: usize| (count - 1) as f32 / 2.0;
        let from_centre = |count: usize| Tensor::arange(count, images.device()) - centre(count);
        let y = from_centre(images.size(2)).unsqueeze(1);
        let x = from_centre(images.size(3));
        let coordinate = |axis: usize, count: usize| {
            let entry =
                |number: usize| maps.select(1, axis).select(1, number).reshape([-1, 1, 1, 1]);
            let position = entry(0) * &y + entry(1) * &x + entry(2) + centre(count);
            position.clamp(0, (count - 1) as f32)
        };
        let rows = coordinate(0, height);
        let columns = coordinate(1, width);
        let index = |rows: &Tensor, columns: &Tensor| {
            let index = rows.cast(DType::I32) * width as i32 + columns.cast(DType::I32);
            index.expand(images.shape()).flatten(2)
        };
        let pixels = source.flatten(2);
        if !self.interpolates() {
            return pixels
                .gather(2, &index(&rows.round(), &columns.round()))
                .reshape(images.shape());
        }
        let top = rows.floor().clamp_max(height.saturating_sub(2) as f32);
        let left = columns.floor().clamp_max(width.saturating_sub(2) as f32);
        // One index serves the four corners, each in its own shifted view of the pixels.
        let down = if height > 1 { width } else { 0 };
        let right = usize::from(width > 1);
        let index = index(&top, &left);
        let across = columns - &left;
        let corner = |start: usize| {
            let view = pixels.narrow(2, start, height * width - down - right);
            view.gather(2, &index).reshape(images.shape())
        };
        let along = |start: usize| corner(start).lerp(corner(start + right), &across);
        along(0).lerp(along(down), rows - &top)
    }
}

impl FromStr for Augmentation {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut augmentation = Self::new();
        let mut seen = Vec::new();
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
