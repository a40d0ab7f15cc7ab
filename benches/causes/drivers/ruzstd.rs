//! Compresses mixed data, and expands it whole, as a stream, and block by block.

use std::io::Read;

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder, StreamingDecoder};
use ruzstd::encoding::{compress_to_vec, CompressionLevel};

fn sample(mut seed: u32, size: usize, noise: u32) -> Vec<u8> {
    let words = ["harbour ", "lantern ", "of ", "the ", "tide\n", "rope, ", "aaaaaaaaaaaaaaaaaaaaaaaa"];
    let mut data = Vec::new();
    while data.len() < size {
        seed = seed.wrapping_mul(1103515245).wrapping_add(12345);
        let pick = seed >> 16;
        if pick % 32 < noise {
            data.push(b'A' + (pick / 32 % 7 * (pick / 256 % 8)) as u8);
        } else {
            data.extend(words[pick as usize % 7].bytes());
        }
    }
    data
}

fn main() {
    let samples = [sample(1, 2600, 30), sample(2, 900, 8), vec![7; 600], b"tide".to_vec()];
    let mut decoder = FrameDecoder::new();
    for (n, data) in samples.iter().enumerate() {
        let level = if n == 3 { CompressionLevel::Uncompressed } else { CompressionLevel::Fastest };
        let packed = compress_to_vec(&data[..], level);
        assert!(n == 3 || packed.len() < data.len());

        let mut stream = StreamingDecoder::new(&packed[..]).unwrap();
        let (mut plain, mut piece) = (Vec::new(), [0; 300]);
        while let count @ 1.. = stream.read(&mut piece).unwrap() {
            plain.extend(&piece[..count]);
        }
        assert!(plain == *data);

        if n == 0 {
            assert!(decoder.decode_all(&packed[..packed.len() / 2], &mut plain).is_err());
            continue;
        }
        let mut source = &packed[..];
        decoder.reset(&mut source).unwrap();
        while !decoder.is_finished() {
            decoder.decode_blocks(&mut source, BlockDecodingStrategy::UptoBlocks(1)).unwrap();
        }
        assert!(decoder.collect().unwrap() == *data);
    }
}
