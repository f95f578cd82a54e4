# The man page and the completions are printed by the program that was just built, so they cannot fall behind it.
function(lens_generate kind destination name)
  set(file "${CMAKE_CURRENT_BINARY_DIR}/lens.${kind}")
  add_custom_command(OUTPUT "${file}"
    COMMAND "${CMAKE_COMMAND}" -E env --unset=LENS_PLUGIN_PATH
      ${CMAKE_CROSSCOMPILING_EMULATOR} "$<TARGET_FILE:lens>" --generate ${kind} > "${file}"
    DEPENDS lens ${bundled_plugins} VERBATIM)
  add_custom_target(lens_${kind} ALL DEPENDS "${file}")
  install(FILES "${file}" DESTINATION "${destination}" RENAME "${name}")
endfunction()

get_target_property(bundled_plugins plugins MANUALLY_ADDED_DEPENDENCIES)
lens_generate(man share/man/man1 lens.1)
lens_generate(bash share/bash-completion/completions lens)
lens_generate(zsh share/zsh/vendor-completions _lens)

install(DIRECTORY schemas DESTINATION share/lens)
