// Sends frames in the binary protocol of docs/binary-protocol.md.
// Packets are encoded as they are written, so a burst of any length needs only this object's 265 bytes or so.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Output is anything with write(const uint8_t*, size_t), such as Arduino's Print.
template <class Output>
class IhomerLink {
 public:
  explicit IhomerLink(Output& output) : output_(output) {}

  // Start a packet. Then give each field of the layout, such as "temp,vib,accel[256h]", in order.
  void begin(const char* layout) {
    const size_t length = strlen(layout);
    delimit();
    crc_ = 0xFFFFFFFFUL;
    put(1, 1);  // the protocol's version
    put(sequence_++, 2);
    put(length, 2);
    for (size_t i = 0; i < length; i++) put(static_cast<uint8_t>(layout[i]), 1);
  }

  // The field "ts": Unix seconds, or the board's uptime.
  void time(uint32_t ts) { put(ts, 4); }

  // A field NAME, or one sample of NAME[N]. NAN says that there is no reading.
  void reading(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    put(bits, 4);
  }

  // A field NAME[Nh]: raw counts, and the value of one count.
  void burst(const int16_t* counts, size_t length, float scale) {
    reading(scale);
    for (size_t i = 0; i < length; i++) put(static_cast<uint16_t>(counts[i]), 2);
  }

  void end() {
    put(~crc_, 4);
    sendBlock();
    delimit();
  }

 private:
  void put(uint32_t value, uint8_t bytes) {
    for (; bytes; bytes--, value >>= 8) {
      const uint8_t byte = value & 0xFF;
      crc_ ^= byte;
      for (uint8_t bit = 0; bit < 8; bit++) crc_ = (crc_ >> 1) ^ (crc_ & 1 ? 0xEDB88320UL : 0);
      stuff(byte);
    }
  }

  // COBS: a block is its own length, then up to 254 bytes that are not zero.
  void stuff(uint8_t byte) {
    if (used_ == sizeof block_) sendBlock();
    if (byte) {
      block_[used_++] = byte;
    } else {
      sendBlock();
    }
  }

  void sendBlock() {
    block_[0] = used_;
    output_.write(block_, used_);
    used_ = 1;
  }

  void delimit() {
    const uint8_t zero = 0;
    output_.write(&zero, 1);
  }

  Output& output_;
  uint32_t crc_ = 0;
  uint16_t sequence_ = 0;
  uint8_t used_ = 1;
  uint8_t block_[255];
};
