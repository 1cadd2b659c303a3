// Once a second: a TMP36 on A0, and a burst from an ADXL335 on A1, for a board with a 5 V, 10-bit ADC.
//
//   [assets.pump1]
//   channels = ["temp"]
//   waveforms.accel = { rate = 4000 }
//   source = { serial = "/dev/ttyACM0", format = "binary" }
#include "IhomerLink.h"

const size_t SAMPLES = 512;
const unsigned long SAMPLE_MICROS = 250;  // 4 kHz
const float VOLTS_PER_COUNT = 5.0 / 1024;
const float G_PER_VOLT = 1 / 0.3;

IhomerLink<Print> ihomer(Serial);
int16_t accel[SAMPLES];

void setup() { Serial.begin(115200); }

void loop() {
  const unsigned long start = micros();
  for (size_t i = 0; i < SAMPLES; i++) {
    while (micros() - start < i * SAMPLE_MICROS) {}
    accel[i] = analogRead(A1);
  }
  ihomer.begin("temp,accel[512h]");
  ihomer.reading((analogRead(A0) * VOLTS_PER_COUNT - 0.5) * 100);
  ihomer.burst(accel, SAMPLES, VOLTS_PER_COUNT * G_PER_VOLT);
  ihomer.end();
  while (micros() - start < 1000000UL) {}
}
