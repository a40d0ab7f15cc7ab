//! One way of taking stock out forgets the running total.

#[derive(Default)]
struct Shelf {
    boxes: Vec<u32>,
    total: u32,
}

impl Shelf {
    fn stock(&mut self, count: u32) {
        self.boxes.push(count);
        self.total += count;
    }

    fn sell(&mut self) {
        self.total -= self.boxes.pop().unwrap_or(0);
    }

    fn spoil(&mut self, index: usize) {
        self.boxes[index] /= 2; // MISTAKE
    }

    fn audit(&self) {
        assert_eq!(self.boxes.iter().sum::<u32>(), self.total);
    }
}

fn main() {
    let mut shelf = Shelf::default();
    for day in 0..60 {
        shelf.stock(day + 2);
        if day % 3 == 0 {
            shelf.sell();
        }
        if day == 50 {
            shelf.spoil(4);
        }
        shelf.audit();
    }
}
