extends: oicr-dino
