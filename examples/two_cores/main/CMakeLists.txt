idf_component_register(SRCS main.c other_core_freertos.c PRIV_REQUIRES esp_timer)

find_package(snugnet REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# ESP-IDF's names for the chips, esp32 and esp32s3, are also those of snugnet's boards.
snugnet_add_model(${COMPONENT_LIB} ../../digits/digits.tflite
    NAME net BOARD ${IDF_TARGET} OPTIONS --threads 2 --self-test)
