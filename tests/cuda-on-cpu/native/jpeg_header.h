// A JPEG file up to its first scan. Unlike libjpeg, this skips no stray bytes and supplies no missing tables.
#pragma once

#include <cstddef>

struct JpegHeader {
  bool is_whole = false;
  bool has_tables = false;  // Huffman's
  int frame = 0;            // the marker that says how the picture is coded
  int height = 0, width = 0, components = 0, scanned_components = 0;
  int sampling = 0;  // of the first component: across in the high four bits, and down in the low

  JpegHeader() = default;

  JpegHeader(const unsigned char* file, size_t length) {
    if (length < 2 || file[0] != 0xFF || file[1] != 0xD8) {
      return;
    }
    for (size_t at = 2; at + 12 <= length && file[at] == 0xFF;) {
      const unsigned char* segment = file + at;
      int marker = segment[1];
      if (marker == 0xDA) {
        scanned_components = segment[4];
        is_whole = height && width && sampling >> 4 && sampling & 15;
        return;
      }
      has_tables |= marker == 0xC4;
      if (0xC0 <= marker && marker <= 0xC3) {
        frame = marker;
        height = segment[5] << 8 | segment[6];
        width = segment[7] << 8 | segment[8];
        components = segment[9];
        sampling = segment[11];
      }
      at += 2 + (segment[2] << 8 | segment[3]);
    }
  }

  // Baseline in one scan, but not 4:1:1 or 4:1:0.
  bool suits_engine() const {
    return frame == 0xC0 && scanned_components == components && components <= 3 && sampling >> 4 <= 2;
  }
};
