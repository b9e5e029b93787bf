"""What a line needs beside the detection itself: exported networks, cameras and tracking. Nothing imports torch."""
