# Writes "codebook_tables.inc", which is empty if the codebooks cannot be had.
option(LENS_GGUF_CODEBOOKS "Fetch the codebooks of GGUF's IQ1, IQ2 and IQ3 types" ON)

set(script "${PROJECT_SOURCE_DIR}/scripts/gguf_codebooks.py")
set(licence "${PROJECT_BINARY_DIR}/copyright.ggml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${script}")
file(REMOVE "${licence}")
if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE python3)
endif()

set(tables "")
if(LENS_GGUF_CODEBOOKS)
  execute_process(COMMAND "${Python_EXECUTABLE}" "${script}" "${licence}"
    OUTPUT_VARIABLE output ERROR_VARIABLE reason RESULT_VARIABLE status)
  if(status EQUAL 0)
    set(tables "${output}")
    install(FILES "${licence}" DESTINATION share/doc/ckpt-lens)
  else()
    if(NOT reason)
      set(reason "${Python_EXECUTABLE} did not run (${status}). Install python3 and python3-venv.\n")
    endif()
    if(SKBUILD)
      # pip hides warnings.
      message(FATAL_ERROR "The codebooks of GGUF's IQ1, IQ2 and IQ3 types are missing: ${reason}"
        "To build without them, give pip `--config-settings cmake.define.LENS_GGUF_CODEBOOKS=OFF`.")
    endif()
    message(WARNING "This lens will not decode GGUF's IQ1, IQ2 and IQ3 types, whose codebooks are missing: ${reason}")
  endif()
endif()
file(CONFIGURE OUTPUT codebook_tables.inc CONTENT "${tables}\n")
target_include_directories(gguf PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
