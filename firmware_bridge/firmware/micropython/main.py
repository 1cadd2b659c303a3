"""Once a second, over USB: a TMP36 on GP26, and a burst from an ADXL335 on GP27, for a Raspberry Pi Pico.

[assets.pump1]
channels = ["temp"]
waveforms.accel = { rate = 4000 }
source = { serial = "/dev/ttyACM0", format = "binary" }
"""

import sys
import time
from array import array

from ihomer_link import IhomerLink
from machine import ADC

SAMPLES = 512
SAMPLE_MICROS = 250  # 4 kHz
VOLTS_PER_COUNT = 3.3 / 4096
G_PER_VOLT = 1 / 0.33

link = IhomerLink(sys.stdout.buffer)
thermometer, accelerometer = ADC(26), ADC(27)
accel = array("h", [0] * SAMPLES)

while True:
    start = time.ticks_us()
    for i in range(SAMPLES):
        while time.ticks_diff(time.ticks_us(), start) < i * SAMPLE_MICROS:
            pass
        accel[i] = accelerometer.read_u16() >> 4
    temp = ((thermometer.read_u16() >> 4) * VOLTS_PER_COUNT - 0.5) * 100
    link.send({"temp": temp, "accel": (accel, VOLTS_PER_COUNT * G_PER_VOLT)})
    time.sleep_us(max(0, 1_000_000 - time.ticks_diff(time.ticks_us(), start)))
