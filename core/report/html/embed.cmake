# Joins the files of this folder into the one page that html_page() returns.

# Sets `html_NAME` to the text of the files, and `html_NAME_hash` to what lets only that text past the page's policy.
function(lens_inline name)
  set(text "")
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/${file}")
    file(READ "${CMAKE_CURRENT_LIST_DIR}/${file}" part)
    string(APPEND text "${part}")
  endforeach()
  string(SHA256 hex "${text}")
  # Three hexadecimal digits are two of Base64.
  set(alphabet "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
  set(hash "")
  foreach(start RANGE 0 63 3)
    string(SUBSTRING "${hex}00" ${start} 3 digits)
    foreach(part "/ 64" "% 64")
      math(EXPR place "0x${digits} ${part}")
      string(SUBSTRING "${alphabet}" ${place} 1 digit)
      string(APPEND hash "${digit}")
    endforeach()
  endforeach()
  string(SUBSTRING "${hash}" 0 43 hash)
  set(html_${name} "${text}" PARENT_SCOPE)
  set(html_${name}_hash "sha256-${hash}=" PARENT_SCOPE)
endfunction()

lens_inline(style page.css)
lens_inline(script elements.js model.js table.js charts.js heat_map.js treemap.js damage_map.js detail.js
  summary.js commands.js main.js)
lens_inline(frame page.html)
string(CONFIGURE "${html_frame}" html_page @ONLY)
configure_file("${CMAKE_CURRENT_LIST_DIR}/page.cpp.in" html_page.cpp @ONLY)
