"""Does augmentation help? Small networks on few generated scenes, with and without it."""
