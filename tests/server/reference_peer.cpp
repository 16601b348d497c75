// A peer built on the reference OpenIGTLink library. It sends one big-endian image, then prints each
// message that it is sent, with the CRC checked, until it has had the image back.
#include <cstring>
#include <iostream>

#include "igtlClientSocket.h"
#include "igtlImageMessage.h"
#include "igtlPolyDataMessage.h"
#include "igtlStatusMessage.h"
#include "igtlStringMessage.h"

template <typename Message>
typename Message::Pointer receive(igtl::Socket* socket, igtl::MessageHeader* header) {
  typename Message::Pointer message = Message::New();
  message->SetMessageHeader(header);
  message->AllocatePack();
  socket->Receive(message->GetPackBodyPointer(), message->GetPackBodySize());
  if (!(message->Unpack(1) & igtl::MessageHeader::UNPACK_BODY)) exit(3);
  return message;
}

int main(int, char** arguments) {
  igtl::ClientSocket::Pointer socket = igtl::ClientSocket::New();
  if (socket->ConnectToServer("127.0.0.1", atoi(arguments[1]))) return 2;

  igtl::ImageMessage::Pointer image = igtl::ImageMessage::New();
  image->SetDeviceName("XA");
  image->SetDimensions(80, 64, 1);
  image->SetScalarType(igtl::ImageMessage::TYPE_UINT16);
  image->SetEndian(igtl::ImageMessage::ENDIAN_BIG);
  image->SetTimeStamp(1700000000, 0x40000000);
  image->AllocateScalars();
  unsigned char* bytes = static_cast<unsigned char*>(image->GetScalarPointer());
  for (int n = 0; n < 80 * 64; n++) bytes[2 * n] = n >> 8, bytes[2 * n + 1] = n & 255;
  image->Pack();
  socket->Send(image->GetPackPointer(), image->GetPackSize());

  for (;;) {
    igtl::MessageHeader::Pointer header = igtl::MessageHeader::New();
    header->InitPack();
    if (socket->Receive(header->GetPackPointer(), header->GetPackSize()) != header->GetPackSize()) return 4;
    header->Unpack();
    std::string type = header->GetDeviceType();
    std::cout << type << " " << header->GetDeviceName();
    if (type == "POLYDATA") {
      auto model = receive<igtl::PolyDataMessage>(socket, header);
      int points = model->GetPoints() ? model->GetPoints()->GetNumberOfPoints() : 0;
      std::cout << " " << points;
      if (points) {
        float x, y, z, error;
        model->GetPoints()->GetPoint(points - 1, x, y, z);
        model->GetAttribute(0)->GetNthData(points - 1, &error);
        std::cout << " " << model->GetLines()->GetNumberOfCells() << " " << model->GetAttribute(0)->GetName();
        std::cout << " " << x << " " << y << " " << error;
      }
    } else if (type == "STRING") {
      std::cout << " " << receive<igtl::StringMessage>(socket, header)->GetString();
    } else if (type == "STATUS") {
      std::cout << " " << receive<igtl::StatusMessage>(socket, header)->GetCode();
    } else if (type == "IMAGE") {
      auto back = receive<igtl::ImageMessage>(socket, header);
      int columns, rows, slices;
      back->GetDimensions(columns, rows, slices);
      std::cout << " " << columns << " " << rows << " " << static_cast<unsigned short*>(back->GetScalarPointer())[1000];
      std::cout << std::endl;
      return 0;
    } else {
      socket->Skip(header->GetBodySizeToRead());
    }
    std::cout << std::endl;
  }
}
