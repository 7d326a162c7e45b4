"""A build as a package that Arduino, PlatformIO, ESP-IDF, Zephyr or a CMSIS tool imports."""
