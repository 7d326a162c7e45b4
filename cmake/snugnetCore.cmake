# Finds out which core a build is for, so that a model gets the right kernels unasked.

# Sets `core` to snugnet's target for this build, and `evidence` to what says so. The core is empty
# if nothing tells, as in a build for a PC.
function(_snugnet_find_core target)
    set(core "")
    set(evidence "")

    if(ESP_PLATFORM AND IDF_TARGET MATCHES "^esp32(.*)")
        set(evidence "IDF_TARGET is ${IDF_TARGET}")
        _snugnet_espressif_core("${CMAKE_MATCH_1}")
    elseif(PICO_PLATFORM MATCHES "^(rp2040|rp2350)")
        set(evidence "PICO_PLATFORM is ${PICO_PLATFORM}")
        if(PICO_PLATFORM MATCHES "^rp2040")
            set(core cortex-m0plus)
        elseif(PICO_PLATFORM MATCHES "riscv")
            set(core rv32imc)
        else()
            set(core cortex-m33)
        endif()
    elseif(DEFINED ZEPHYR_BASE)
        _snugnet_zephyr_core()
    else()
        _snugnet_core_of_flags(${target})
    endif()

    set(core "${core}" PARENT_SCOPE)
    set(evidence "${evidence}" PARENT_SCOPE)
endfunction()

# The series is what follows "esp32" in a chip's name.
function(_snugnet_espressif_core series)
    if(series STREQUAL "")
        set(core esp32 PARENT_SCOPE)
    elseif(series STREQUAL "s3")
        set(core esp32-s3 PARENT_SCOPE)
    elseif(series STREQUAL "s2")
        set(core generic PARENT_SCOPE)
    else()
        set(core rv32imc PARENT_SCOPE)
    endif()
endfunction()

# The CPU is as GCC spells it after "cortex-", such as m33+nodsp. A core that has no target of its
# own takes that of one with the same instructions.
function(_snugnet_arm_core cpu)
    if(cpu MATCHES "^m(0|0plus|1|23)([.+]|$)")
        set(core cortex-m0plus PARENT_SCOPE)
    elseif(cpu MATCHES "^m3$|\\+nodsp")
        set(core cortex-m3 PARENT_SCOPE)
    elseif(cpu MATCHES "^(m4|m7)(\\+|$)")
        set(core "cortex-${CMAKE_MATCH_1}" PARENT_SCOPE)
    elseif(cpu MATCHES "^m(33|35p)|\\+nomve(\\+|$)")
        set(core cortex-m33 PARENT_SCOPE)
    elseif(cpu MATCHES "^m(52|55|85)")
        set(core cortex-m55 PARENT_SCOPE)
    endif()
endfunction()

function(_snugnet_zephyr_core)
    foreach(cpu m0 m0plus m1 m3 m4 m7 m23 m33 m52 m55 m85)
        string(TOUPPER "CONFIG_CPU_CORTEX_${cpu}" option)
        if(${option})
            set(evidence "${option} is set")
            if(CONFIG_ARMV8_M_MAINLINE AND NOT CONFIG_ARMV8_M_DSP)
                set(evidence "${option} is set, but not CONFIG_ARMV8_M_DSP")
                string(APPEND cpu "+nodsp")
            elseif(CONFIG_ARMV8_1_M_MAINLINE AND NOT CONFIG_ARMV8_1_M_MVEI)
                set(evidence "${option} is set, but not CONFIG_ARMV8_1_M_MVEI")
                string(APPEND cpu "+nomve")
            endif()
            _snugnet_arm_core(${cpu})
        endif()
    endforeach()

    if(CONFIG_SOC_SERIES MATCHES "^esp32(.*)")
        set(evidence "CONFIG_SOC_SERIES is ${CONFIG_SOC_SERIES}")
        _snugnet_espressif_core("${CMAKE_MATCH_1}")
    elseif(CONFIG_RISCV_ISA_RV32I AND CONFIG_RISCV_ISA_EXT_M)
        set(evidence "CONFIG_RISCV_ISA_RV32I is set")
        set(core rv32imc)
    endif()

    set(core "${core}" PARENT_SCOPE)
    set(evidence "${evidence}" PARENT_SCOPE)
endfunction()

# Reads the flags that the target has so far, its own and those of what it links.
function(_snugnet_core_of_flags target)
    string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
    set(language C)
    if(NOT CMAKE_C_COMPILER_LOADED)
        set(language CXX)
    endif()
    set(flags "${CMAKE_${language}_FLAGS} ${CMAKE_${language}_FLAGS_${type}}")

    get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
    get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
    get_property(passed_on TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    foreach(library IN LISTS libraries passed_on ITEMS ${target})
        if(TARGET "${library}")
            get_property(inherited TARGET "${library}" PROPERTY INTERFACE_COMPILE_OPTIONS)
            list(APPEND options ${inherited})
        endif()
    endforeach()

    # Several leave the core open, since a generator expression may choose among them later.
    set(pattern "-mcpu=cortex-m[a-z0-9.+]+|-march=rv32[a-z0-9_]+")
    string(REGEX MATCHALL "${pattern}" named "${flags} ${options}")
    list(REMOVE_DUPLICATES named)
    list(LENGTH named count)
    if(NOT count EQUAL 1)
        return()
    endif()

    if(named MATCHES "^-mcpu=cortex-(.*)")
        _snugnet_arm_core("${CMAKE_MATCH_1}")
    elseif(named MATCHES "^-march=rv32(g|i[0-9p]*_?m)")
        set(core rv32imc)
    endif()
    set(core "${core}" PARENT_SCOPE)
    set(evidence "its flags have ${named}" PARENT_SCOPE)
endfunction()

# Sets the caller's arg_CPU to the build's core. A target that the user gave stands.
#
# No board is chosen unasked: one limits the RAM, may need sections, and spends RAM on slow flash.
function(_snugnet_suit_the_build target)
    if(DEFINED arg_CPU OR arg_OPTIONS MATCHES "(^|;)--(target|board)([=;])")
        return()
    endif()
    _snugnet_find_core(${target})
    if(core STREQUAL "")
        return()
    endif()

    if(DEFINED arg_BOARD)
        # Compiling reports a bad board.
        execute_process(COMMAND "${SNUGNET_EXECUTABLE}" boards "--target-of=${arg_BOARD}"
            WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
            OUTPUT_VARIABLE boards_core OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
        if(boards_core STREQUAL "generic")
            return()
        elseif(NOT boards_core STREQUAL "" AND NOT boards_core STREQUAL core)
            message(WARNING "The board ${arg_BOARD} is for ${boards_core}, but ${target} is built "
                "for ${core}: ${evidence}. The model gets code for ${core}, in that board's "
                "memories. Name the right BOARD, or add CPU ${core} if these are right.")
        endif()
    endif()
    set(arg_CPU "${core}" PARENT_SCOPE)
endfunction()
