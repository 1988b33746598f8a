"""What a Keras model tells about the data that it takes."""
