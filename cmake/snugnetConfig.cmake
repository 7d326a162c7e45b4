# snugnet_add_model(<target> <model>
#                   [NAME <prefix>] [CPU <snugnet target>] [BOARD <file or bundled name>]
#                   [PLUGINS <file>...] [OPTIONS <flag>...] [DEPENDS <file>...])
#
# Compiles a model and adds its C to an existing target, whose flags it is then built with. The
# model may be a .py file that defines a sketch. It is compiled again when it, a file that it reads,
# the board file, a plugin, a file in DEPENDS or snugnet changes.
#
# Without CPU, the core is that of the build, even if BOARD is for another.
#
# Compiling happens while CMake configures, because the model decides which files there are, and
# because SDKs read headers and linker scripts before any rule of the build has run.

if(CMAKE_VERSION VERSION_LESS 3.18)
    message(FATAL_ERROR "snugnet needs CMake 3.18 or later.")
endif()
cmake_policy(VERSION 3.18...3.31)

get_filename_component(_snugnet_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
find_program(SNUGNET_EXECUTABLE snugnet
    HINTS "${_snugnet_prefix}/bin" "${_snugnet_prefix}/Scripts"
    NO_CMAKE_FIND_ROOT_PATH
    DOC "The snugnet command")
unset(_snugnet_prefix)

if(NOT SNUGNET_EXECUTABLE)
    set(snugnet_FOUND FALSE)
    set(snugnet_NOT_FOUND_MESSAGE "Put the snugnet command on the PATH, or set SNUGNET_EXECUTABLE.")
    return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/snugnetCore.cmake")

function(snugnet_add_model target model)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "NAME;CPU;BOARD" "PLUGINS;OPTIONS;DEPENDS")
    if(DEFINED arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "snugnet_add_model does not know '${arg_UNPARSED_ARGUMENTS}'. "
            "Use NAME, CPU, BOARD, PLUGINS or DEPENDS, and put other flags after OPTIONS.")
    endif()

    if(NOT TARGET "${target}")
        message(FATAL_ERROR "There is no target '${target}' to add a model to. Make it first, "
            "with add_executable, add_library or idf_component_register.")
    endif()
    if(arg_OPTIONS MATCHES "(^|;)--package[=;]")
        message(FATAL_ERROR "snugnet_add_model takes the place of a package. Leave out --package.")
    endif()
    _snugnet_suit_the_build(${target})

    # A whole path, and a value that is joined to its flag, cannot be taken for a flag or a keyword.
    if(NOT IS_ABSOLUTE "${model}")
        set(model "${CMAKE_CURRENT_SOURCE_DIR}/${model}")
    endif()
    set(arguments "")
    set(inputs "")
    _snugnet_append(arguments "${model}")
    foreach(input IN LISTS arg_PLUGINS arg_DEPENDS ITEMS "${SNUGNET_EXECUTABLE}" "${model}")
        _snugnet_append(inputs "${input}")
    endforeach()
    foreach(option IN LISTS arg_OPTIONS)
        _snugnet_append(arguments "${option}")
    endforeach()
    get_filename_component(label "${model}" NAME_WLE)

    if(DEFINED arg_NAME)
        _snugnet_append(arguments "--name=${arg_NAME}")
        set(label "${arg_NAME}")
    endif()
    if(DEFINED arg_CPU)
        _snugnet_append(arguments "--target=${arg_CPU}")
    endif()
    if(DEFINED arg_BOARD)
        _snugnet_append(arguments "--board=${arg_BOARD}")
        _snugnet_append(inputs "${arg_BOARD}")
    endif()
    foreach(plugin IN LISTS arg_PLUGINS)
        _snugnet_append(arguments "--plugin=${plugin}")
    endforeach()

    string(MAKE_C_IDENTIFIER "${label}" label)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/snugnet/${target}/${label}")
    get_directory_property(taken SNUGNET_FOLDERS)
    if(folder IN_LIST taken)
        message(FATAL_ERROR "${target} has two models named ${label}. Give one another NAME.")
    endif()
    set_property(DIRECTORY APPEND PROPERTY SNUGNET_FOLDERS "${folder}")

    _snugnet_compile("${folder}" "${arguments}" "${inputs}")

    # An interface library builds nothing. ESP-IDF makes one of a component without sources. The
    # library that builds the model for it needs its flags and folders, as for sdkconfig.h.
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "INTERFACE_LIBRARY")
        add_library(${target}_${label} STATIC)
        target_link_libraries(${target}_${label} PRIVATE ${target})
        set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${target}_${label})
        set(target ${target}_${label})
    endif()
    _snugnet_add_sources(${target} "${folder}")
    set(SNUGNET_MODEL_DIR "${folder}" PARENT_SCOPE)
endfunction()

# Adds one item to a list, in which a semicolon would split it and a lone bracket join others to it.
function(_snugnet_append list item)
    string(REGEX REPLACE "[^[]" "" opening "${item}")
    string(REGEX REPLACE "[^]]" "" closing "${item}")
    string(REPLACE "]" "[" closing "${closing}")
    if(NOT opening STREQUAL closing)
        message(FATAL_ERROR "CMake cannot pass on '${item}', whose brackets do not pair. Rename it.")
    endif()
    string(REPLACE ";" "\\;" item "${item}")
    list(APPEND ${list} "${item}")
    set(${list} "${${list}}" PARENT_SCOPE)
endfunction()

# Sets `recipe` to all that the folder's content depends on, and has CMake watch those files.
function(_snugnet_recipe folder arguments inputs)
    file(TIMESTAMP "${SNUGNET_EXECUTABLE}" installed UTC)
    set(recipe "${installed};${arguments}")

    # Only snugnet knows which files a sketch reads, or which hold a model's weights.
    if(EXISTS "${folder}/sources.txt")
        file(STRINGS "${folder}/sources.txt" sources ENCODING UTF-8)
        list(APPEND inputs "${sources}")
    endif()

    foreach(input IN LISTS inputs)
        get_filename_component(path "${input}" ABSOLUTE)
        # A bundled board is no file, and snugnet itself reports one that is missing.
        if(EXISTS "${path}" AND NOT IS_DIRECTORY "${path}")
            file(SHA256 "${path}" hash)
            list(APPEND recipe "${hash}")
            string(REPLACE ";" "\\;" path "${path}")
            set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
        endif()
    endforeach()
    set(recipe "${recipe}" PARENT_SCOPE)
endfunction()

# Fills the folder, unless it was made from the same arguments and the same inputs.
function(_snugnet_compile folder arguments inputs)
    _snugnet_recipe("${folder}" "${arguments}" "${inputs}")
    if(EXISTS "${folder}/recipe.txt")
        file(READ "${folder}/recipe.txt" previous)
        if(previous STREQUAL recipe)
            return()
        endif()
    endif()

    # The earlier output stays until there is a new one, which may have other files.
    set(draft "${folder}.draft")
    file(REMOVE_RECURSE "${draft}")

    # CMake puts the cross compiler into CC, where a self-test looks for this machine's.
    set(launcher "")
    if(CMAKE_CROSSCOMPILING)
        set(launcher "${CMAKE_COMMAND}" -E env --unset=CC)
    endif()
    execute_process(COMMAND ${launcher} "${SNUGNET_EXECUTABLE}" compile ${arguments} -o "${draft}"
        "--list-sources=${draft}/sources.txt"
        WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
        RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
        list(GET arguments 0 model)
        message(FATAL_ERROR "${SNUGNET_EXECUTABLE} did not compile ${model}: ${status}. See above.")
    endif()
    _snugnet_recipe("${draft}" "${arguments}" "${inputs}")
    file(WRITE "${draft}/recipe.txt" "${recipe}")
    file(REMOVE "${folder}/recipe.txt")
    file(REMOVE_RECURSE "${folder}")
    file(RENAME "${draft}" "${folder}")
endfunction()

function(_snugnet_add_sources target folder)
    string(REGEX REPLACE "([[*?])" "[\\1]" pattern "${folder}")
    file(GLOB sources "${pattern}/*.c")
    target_sources(${target} PRIVATE ${sources})
    target_include_directories(${target} PUBLIC "${folder}")

    # A project of C++ alone would leave C files out without a word. These are C++ too.
    set(language C)
    if(CMAKE_CXX_COMPILER_LOADED AND NOT CMAKE_C_COMPILER_LOADED)
        set(language CXX)
        set_source_files_properties(${sources} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE CXX)
    endif()
    if(NOT CMAKE_${language}_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
        return()
    endif()

    # The reported stack and speed are those of -O2, and the sizes leave out what is never called.
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
        PROPERTIES COMPILE_OPTIONS "-O2;-ffunction-sections;-fdata-sections")

    if(DEFINED ZEPHYR_BASE AND CONFIG_CPU_CORTEX_M AND CONFIG_CPU_HAS_FPU AND NOT CONFIG_FPU)
        _snugnet_ask_for_fpu("${sources}")
    endif()

    # The linker looks for what a script INCLUDEs in the folders named before that script.
    target_link_options(${target} BEFORE PUBLIC "-L${folder}")

    # Zephyr links its own C library. Setting the properties suits a target that uses either
    # signature of target_link_libraries.
    if(NOT DEFINED ZEPHYR_BASE AND NOT WIN32)
        set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES m)
        set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES m)
    endif()
endfunction()

# Zephyr has read its settings by now, and without this one it turns off Helium too.
function(_snugnet_ask_for_fpu sources)
    list(FILTER sources EXCLUDE REGEX "-constants\\.c$")
    foreach(source IN LISTS sources)
        file(STRINGS "${source}" guards REGEX "__ARM_FP|__ARM_FEATURE_MVE" LIMIT_COUNT 1)
        if(NOT guards STREQUAL "")
            message(WARNING "The fast kernels of ${source} need CONFIG_FPU=y in prj.conf.")
        endif()
    endforeach()
endfunction()
