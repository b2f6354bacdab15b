site_name: toolturn
use_directory_urls: false
theme:
  name: material
  font: false  # the pages load nothing from elsewhere
  features: [navigation.sections, content.code.copy]
plugins: [search]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
validation:
  anchors: warn
  unrecognized_links: warn
