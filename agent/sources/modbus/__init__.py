"""Polling Modbus devices, over TCP or RTU. Only `registers` can be imported without pymodbus."""
