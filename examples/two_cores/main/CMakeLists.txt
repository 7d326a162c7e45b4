idf_component_register(SRCS main.c other_core_freertos.c PRIV_REQUIRES esp_timer)

find_package(snugnet REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# The board is the chip that IDF_TARGET names.
snugnet_add_model(${COMPONENT_LIB} ../../digits/digits.tflite
    NAME net OPTIONS --threads 2 --self-test)
